//! Reliable FIFO broadcast, and causal delivery on top of it, as state machines free of I/O.
//!
//! | type | gives |
//! | --- | --- |
//! | [`Reliable`] | each message once, in its sender's order, over links that lose, repeat and reorder |
//! | [`Causal`] | that, and causes before their effects |
//! | [`Packed`] | batching and fragmentation of bytes, over any stack |
//! | [`HoldBack`] | causal order alone, for a transport of your own |
//!
//! You move the packets. Here an answer overtakes its question, and waits for it:
//!
//! ```
//! use ordercast_causal::{Causal, Config};
//! use ordercast_causal::protocol::{Broadcast, MemberId, Protocol, Seat, Time};
//!
//! let mut group: Vec<_> = Seat::all(3).map(|seat| Causal::new(seat, Config::default())).collect();
//! let [a, b, c] = &mut group[..] else { unreachable!() };
//! let now = Time::ZERO;
//!
//! a.broadcast("lunch?")?;
//! let (question_to_b, question_to_c) = (a.poll_transmit(now).unwrap(), a.poll_transmit(now).unwrap());
//! b.handle_message(now, MemberId(0), question_to_b.message)?;
//! b.poll_event();
//! b.broadcast("yes")?;
//! let answer_to_c = std::iter::from_fn(|| b.poll_transmit(now)).last().unwrap();
//!
//! c.handle_message(now, MemberId(1), answer_to_c.message)?;
//! assert_eq!(c.poll_event(), None);
//! c.handle_message(now, MemberId(0), question_to_c.message)?;
//! let heard = std::iter::from_fn(|| c.poll_event()?.into_delivery()).map(|next| next.payload);
//! assert_eq!(heard.collect::<Vec<_>>(), ["lunch?", "yes"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod causal;
mod causes;
mod chunk;
mod config;
mod hold_back;
mod packed;
mod reliable;
mod sharing;

pub use causal::{Causal, Caused};
pub use chunk::Chunk;
pub use config::Config;
pub use hold_back::{HoldBack, Refused, Stamped};
pub use ordercast_clock as clock;
pub use ordercast_protocol as protocol;
pub use packed::Packed;
pub use reliable::{Packet, Reliable};
#[doc(hidden)]
pub use sharing::sharing;
