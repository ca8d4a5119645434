//! The types as which a benchmark sends and receives its messages.

use std::{fmt::Debug, marker::PhantomData};

use ordercast::{Bytes, Event, Receiver, RecvError, SendError, Sender};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug, Clone, Copy, Default, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Payload {
    /// Bytes that are not encoded
    #[default]
    Raw,
    /// A `String`
    String,
    /// A `Vec<u8>`, which serde handles a byte at a time
    Vec,
    /// A `Bytes`
    Bytes,
}

pub(super) trait Message:
    Serialize + DeserializeOwned + From<String> + AsRef<[u8]> + Debug + Send + Sync + 'static
{
}

impl Message for String {}
impl Message for Vec<u8> {}
impl Message for Bytes {}

/// Which of the library's calls carry a message.
pub(super) trait Calls: 'static {
    type Message: Message;

    fn send(
        sender: &Sender<Self::Message>,
        message: &Self::Message,
    ) -> impl Future<Output = Result<(), SendError>> + Send;

    fn recv(
        receiver: &mut Receiver<Self::Message>,
    ) -> impl Future<Output = Result<Option<Event<Self::Message>>, RecvError>> + Send;

    fn message(size: usize) -> Self::Message {
        "x".repeat(size).into()
    }
}

pub(super) struct Raw;

impl Calls for Raw {
    type Message = Bytes;

    fn send(
        sender: &Sender<Bytes>,
        message: &Bytes,
    ) -> impl Future<Output = Result<(), SendError>> + Send {
        sender.send_raw(message)
    }

    fn recv(
        receiver: &mut Receiver<Bytes>,
    ) -> impl Future<Output = Result<Option<Event<Bytes>>, RecvError>> + Send {
        receiver.recv_raw()
    }
}

pub(super) struct Typed<T>(PhantomData<T>);

impl<T: Message> Calls for Typed<T> {
    type Message = T;

    fn send(sender: &Sender<T>, message: &T) -> impl Future<Output = Result<(), SendError>> + Send {
        sender.send(message)
    }

    fn recv(
        receiver: &mut Receiver<T>,
    ) -> impl Future<Output = Result<Option<Event<T>>, RecvError>> + Send {
        receiver.recv()
    }
}
