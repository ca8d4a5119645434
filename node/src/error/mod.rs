//! Why a member, of either kind, did not start, and what an ordered one refuses or stops for.

mod receive;
mod replica;
mod send;
mod start;

pub(crate) use self::start::{parse_name, require};
pub use self::{
    receive::RecvError,
    replica::ReplicaError,
    send::{AppointError, AskError, BarrierError, NeedsLevel, SendError, Stopped, Unconfirmed},
    start::StartError,
};
