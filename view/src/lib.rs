//! Virtual synchrony for ordercast's ordered stacks, as a state machine free of I/O.
//!
//! With fixed membership one crash stops the vote, and a dead sequencer stops everyone. [`Views`]
//! wraps a stack so that it runs unattended: members agree on a sequence of *views*, a majority goes
//! on without those that fail, and others join with a snapshot of the application's state. Views
//! are decided by consensus, and messages stay on the stack's own fast path.
//!
//! Here the sequencer crashes, and the group goes on under the next-oldest member:
//!
//! ```
//! use std::time::Duration;
//!
//! use ordercast_view::protocol::{Broadcast, Event, Incarnation, Member, Name, Start, Time};
//! use ordercast_sim::{Network, Sim};
//! use ordercast_view::Config;
//!
//! let names: Vec<Name> = ["a", "b", "c"].iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
//! let mut sim = Sim::new(1, Network::default());
//! for (seed, name) in (0..).zip(&names) {
//!     let me = Member::new(name.clone(), Incarnation(seed), "");
//!     let start = Start::Found(names.clone());
//!     sim.add(name.clone(), ordercast_view::sequencer(me, start, Config::default(), seed, Time::ZERO));
//! }
//! sim.run_for(Duration::from_secs(1), |_, member, _| while member.poll_event().is_some() {});
//!
//! sim.crash(&names[0]);
//! sim.with(&names[2], |c, _| c.broadcast("still here".into())).unwrap()?;
//! let mut seen = Vec::new();
//! sim.run_for(Duration::from_secs(3), |name, member, _| {
//!     let events = std::iter::from_fn(|| member.poll_event());
//!     seen.extend(events.filter(|_| *name == names[1]));
//! });
//!
//! let [Event::Deliver(message), Event::View(view)] = &seen[..] else { panic!("{seen:?}") };
//! assert_eq!((message.position, &message.payload[..]), (Some(1), &b"still here"[..]));
//! assert_eq!((view.id, view.members.len()), (2, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agreement;
mod arrivals;
mod beat;
mod candidates;
mod config;
mod current;
mod decision;
pub mod direct;
mod entrance;
mod message;
mod numbered;
mod outstanding;
mod peers;
mod repeats;
mod transfer;
mod views;

use ordercast_causal::{Causal, Chunk, Reliable};
use ordercast_protocol::{Member, Start, Time};
use ordercast_total::{Ballot, Sequencer, Vote};

pub use config::{Config, InvalidTimeouts};
pub use message::Message;
pub use ordercast_causal::Config as StackConfig;
pub use ordercast_protocol as protocol;
pub use ordercast_total as total;
pub use views::Views;

/// A member of a group that keeps each sender's order. See [`Views::new`] for the arguments.
pub fn fifo(
    me: Member,
    start: Start,
    config: Config,
    seed: u64,
    now: Time,
) -> Views<Reliable<Chunk>> {
    Views::new(me, start, config, seed, now, Reliable::new)
}

/// A member of a group that delivers causes first. See [`Views::new`] for the arguments.
pub fn causal(
    me: Member,
    start: Start,
    config: Config,
    seed: u64,
    now: Time,
) -> Views<Causal<Chunk>> {
    Views::new(me, start, config, seed, now, Causal::new)
}

/// A member of a group whose oldest member orders all messages, over causal delivery. See
/// [`Views::new`] for the arguments.
pub fn sequencer(
    me: Member,
    start: Start,
    config: Config,
    seed: u64,
    now: Time,
) -> Views<Sequencer<Chunk>> {
    Views::new(me, start, config, seed, now, Sequencer::on_causal)
}

/// A member of a group that orders all messages by vote. See [`Views::new`] for the arguments.
pub fn vote(
    me: Member,
    start: Start,
    config: Config,
    seed: u64,
    now: Time,
) -> Views<Vote<Chunk, Causal<Ballot<Chunk>>>> {
    // Over FIFO, a cut could hold an effect whose cause died with two crashed members.
    Views::new(me, start, config, seed, now, Vote::on_causal)
}
