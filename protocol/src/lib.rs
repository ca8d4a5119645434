//! The traits and vocabulary that ordercast's protocol layers share.
//!
//! A layer is a state machine. It never touches a socket, a clock or a random source: a *driver*
//! feeds it messages and the time, and polls it for packets and its next deadline. The simulator
//! and the real node are two such drivers, and this is a third:
//!
//! ```
//! use ordercast_protocol::{InvalidMessage, Protocol, Time, Transmit};
//!
//! /// Answers each number with the next, up to three.
//! struct Count(Option<Transmit<usize, u8>>);
//!
//! impl Protocol for Count {
//!     type Peer = usize;
//!     type Message = u8;
//!
//!     fn handle_message(&mut self, _: Time, from: usize, n: u8) -> Result<(), InvalidMessage> {
//!         self.0 = (n < 3).then(|| Transmit::new(from, n + 1));
//!         Ok(())
//!     }
//!     fn handle_timeout(&mut self, _: Time) {}
//!     fn poll_transmit(&mut self, _: Time) -> Option<Transmit<usize, u8>> {
//!         self.0.take()
//!     }
//!     fn poll_timeout(&self) -> Option<Time> {
//!         None
//!     }
//! }
//!
//! let mut peers = [Count(Some(Transmit::new(1, 1))), Count(None)];
//! let (mut turn, mut wire) = (0, Vec::new());
//! while let Some(Transmit { to, message }) = peers[turn].poll_transmit(Time::ZERO) {
//!     wire.push(message);
//!     peers[to].handle_message(Time::ZERO, turn, message)?;
//!     turn = to;
//! }
//! assert_eq!(wire, [1, 2, 3]);
//! # Ok::<(), InvalidMessage>(())
//! ```
//!
//! | trait | who needs it |
//! | --- | --- |
//! | [`Protocol`] | a driver, to move packets and time |
//! | [`Broadcast`] | an application, to send and deliver |
//! | [`Durable`] | a driver, for a layer that keeps state on disk |
//! | [`Group`] | a driver, for a layer whose members come and go |
//! | [`Stack`], [`Carrier`] | a layer that wraps another |
//! | [`FifoOrder`], [`CausalOrder`], [`TotalOrder`] | code that relies on an order |

#![no_std]

extern crate alloc;

mod batch;
mod broadcast;
mod event;
pub mod flow;
pub mod founding;
mod framed;
mod group;
mod halt;
pub mod keys;
mod level;
mod member;
mod office;
#[doc(hidden)]
pub mod parcel;
mod payload;
mod protocol;
pub mod spool;
mod stack;
pub mod standing;
mod status;
mod time;

pub use batch::Batch;
pub use broadcast::{Broadcast, CausalOrder, FifoOrder, SendError, TotalOrder};
pub use bytes::Bytes;
pub use event::{Delivery, Event, SnapshotId};
pub use framed::{Framed, Framing};
pub use group::{Group, Start};
pub use halt::Halt;
pub use level::Level;
pub use member::{
    GroupId, Incarnation, InvalidName, InvalidSeat, MAX_MEMBERS, Member, MemberId, Name, Run,
    RunId, Seat, View,
};
pub use office::{Ineligible, Office};
pub use payload::Payload;
pub use protocol::{Durable, InvalidMessage, Protocol, Storage, Transmit, Versioned};
pub use stack::{Carrier, Stack};
pub use status::{PeerStatus, Reason, Status, Transfer, Wait};
pub use time::Time;
