//! Why a member, of either kind, did not start, and what an ordered one refuses or stops for.

mod operation;
mod receive;
mod replica;
mod send;
mod start;

pub(crate) use self::start::{parse_name, require};
pub use self::{
    operation::{HistoryError, InitError, NotReady},
    receive::RecvError,
    replica::ReplicaError,
    send::{
        AppointError, AskError, BarrierError, NeedsLevel, SendError, SendOnceError, Stopped,
        Unconfirmed,
    },
    start::StartError,
};
