//! What travels. A packet is the version byte and then items in postcard, back to back.

#[cfg(test)]
mod golden;

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{InvalidMessage, Name, Time};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Config, catch_up,
    deletion::{Fate, Provenance, Roll, Status},
    swim::Record,
    table::Step,
};

/// The version of the packet format. Nodes refuse any other.
pub const WIRE_VERSION: u8 = 1;
/// The least room in a packet. Every item but a body fits in it.
pub(crate) const MIN_ROOM: usize = 400;
/// The longest encoding of an address.
pub(crate) const MAX_ADDRESS_BYTES: usize = 128;
/// The most that a message's origin and number add to its data.
const MESSAGE_HEADER_BYTES: usize = 96;

pub(crate) const MALFORMED: InvalidMessage = InvalidMessage::new("the packet does not decode");

/// Where a node is reached, such as a `SocketAddr`. Members tell each other theirs.
pub trait Address: Clone + Ord + Serialize + DeserializeOwned {}

impl<A: Clone + Ord + Serialize + DeserializeOwned> Address for A {}

/// One datagram's worth of gossip, already encoded and within [`Config::packet_bytes`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Packet(pub Bytes);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Item<'a, A> {
    Swim(Signal<A>),
    /// A body that fits in one packet.
    Whole {
        envelope: Envelope,
        bytes: &'a [u8],
    },
    Fragment(#[serde(borrow)] Fragment<'a>),
    /// Asks for the fragments of a body that did not arrive. With no indices, it is a
    /// [`Greeting`](catch_up::Greeting).
    Resend {
        id: u64,
        indices: Vec<u32>,
    },
    /// Asks for the receiver's rumors.
    Pull,
    /// Says whether a rumor was news.
    Feedback {
        id: u64,
        useful: bool,
    },
    Digest(Topic, Step),
    Offer(Offer),
    /// Asks for the messages in these spans, each from its first to its last number.
    Need {
        origin: Origin,
        spans: Vec<(u64, u64)>,
    },
    /// Version 0.1.0 does not know this item.
    CatchUp(#[serde(borrow)] catch_up::Message<'a>),
    /// Only for a member that has opted in to deletion.
    Status(Status),
}

/// The items of the membership protocol.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Signal<A> {
    /// Asks `target`, or whoever is at the address, for an `Ack`.
    Ping {
        probe: u32,
        target: Option<Name>,
    },
    Ack {
        probe: u32,
    },
    /// Asks the receiver to ping `target` and pass on its `Ack`.
    PingFor {
        probe: u32,
        target: Name,
        address: A,
    },
    /// Answers a `PingFor` at once, which shows the asker that its own network works.
    Receipt {
        probe: u32,
    },
    Member {
        record: Record<A>,
        rumor: bool,
    },
}

/// The three tables that anti-entropy compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Topic {
    Members,
    Messages,
    State,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// Whether the receiver should pass it on. Repairs are old news.
    pub(crate) rumor: bool,
    pub(crate) age_millis: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fragment<'a> {
    pub(crate) envelope: Envelope,
    pub(crate) id: u64,
    pub(crate) index: u32,
    pub(crate) count: u32,
    pub(crate) bytes: &'a [u8],
}

/// How far a publisher's run has got, as far as the sender knows.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) origin: Origin,
    pub(crate) last: u64,
    pub(crate) last_age_millis: u64,
    /// The sender holds no message up to this one.
    pub(crate) discarded: u64,
}

/// A publisher's run, whose messages count from 1.
pub(crate) type Origin = ordercast_protocol::Run;

/// What a body decodes to.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Content<'a, V> {
    Message {
        origin: Origin,
        number: u64,
        data: &'a [u8],
    },
    State {
        key: &'a str,
        value: V,
    },
    /// Only for a member that has opted in to deletion. A deleted key has the default value.
    Entry {
        provenance: Provenance,
        key: &'a str,
        fate: Fate,
        value: V,
    },
    /// Only for a member that has opted in to deletion, and never a rumor.
    Roll(Roll),
}

impl<'a, V: DeserializeOwned> Content<'a, V> {
    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self, InvalidMessage> {
        match postcard::take_from_bytes(bytes) {
            Ok((Self::Message { number: 0, .. }, _)) => Err(MALFORMED),
            Ok((Self::Entry { fate, .. }, _)) if !fate.is_sound() => Err(MALFORMED),
            Ok((Self::Roll(roll), _)) if !roll.is_sound() => Err(MALFORMED),
            Ok((content, [])) => Ok(content),
            _ => Err(InvalidMessage::new("a body does not decode: is its type the same here?")),
        }
    }
}

/// An encoded [`Content`].
#[derive(Debug, Clone)]
pub(crate) struct Body {
    /// The hash of the bytes. Those of a message include its origin and number.
    pub(crate) id: u64,
    pub(crate) bytes: Bytes,
    pub(crate) born: Born,
}

impl Body {
    pub(crate) fn new(bytes: impl Into<Bytes>, born: Born) -> Self {
        let bytes = bytes.into();
        Self { id: xxh3_64(&bytes), bytes, born }
    }

    /// Whether it is anything but a [`Content::Message`]. The tag of its variant comes first.
    pub(crate) fn is_state(&self) -> bool {
        self.bytes.first() != Some(&0)
    }

    /// Whether it is a [`Content::Entry`].
    pub(crate) fn needs_opt_in(&self) -> bool {
        self.bytes.first() == Some(&2)
    }

    pub(crate) fn limit(config: &Config) -> usize {
        config.max_message_bytes + MESSAGE_HEADER_BYTES
    }
}

/// When something was first published. Nodes share no clock, so they pass on its age.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Born {
    heard: Time,
    age_then: Duration,
}

impl Born {
    pub(crate) fn at(now: Time) -> Self {
        Self::before(now, 0)
    }

    pub(crate) fn before(now: Time, age_millis: u64) -> Self {
        Self { heard: now, age_then: Duration::from_millis(age_millis) }
    }

    pub(crate) fn age(self, now: Time) -> Duration {
        self.age_then.saturating_add(now.since(self.heard))
    }

    pub(crate) fn age_millis(self, now: Time) -> u64 {
        self.age(now).as_millis().try_into().unwrap_or(u64::MAX)
    }
}

/// Encodes one of our own types, or one with an address that has been encoded before.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("postcard encodes every type on the wire")
}

pub(crate) fn decode_whole<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    rest.is_empty().then_some(value)
}

/// Decodes all of a packet, and checks what can be checked without a node's state.
pub(crate) fn decode<'a, A: Address>(
    packet: &'a Packet,
    config: &Config,
) -> Result<Vec<Item<'a, A>>, InvalidMessage> {
    let (&version, mut rest) = packet.0.split_first().ok_or(MALFORMED)?;
    InvalidMessage::unless(version == WIRE_VERSION, "the packet has another wire version")?;
    let mut items = Vec::new();
    while !rest.is_empty() {
        let item: Item<A>;
        (item, rest) = postcard::take_from_bytes(rest).map_err(|_| MALFORMED)?;
        item.check(config)?;
        items.push(item);
    }
    Ok(items)
}

impl<A> Item<'_, A> {
    fn check(&self, config: &Config) -> Result<(), InvalidMessage> {
        let fits = |size| {
            InvalidMessage::unless(size <= Body::limit(config), "a body is over the size limit")
        };
        let sound = match self {
            Self::Swim(Signal::Member { record, .. }) => record.is_sound(),
            Self::Whole { bytes, .. } => return fits(bytes.len()),
            Self::Fragment(Fragment { index, count, bytes, .. }) => {
                // No fragment is longer than those before the last, so the body is at least this.
                fits((count.saturating_sub(1) as usize).saturating_mul(bytes.len()))?;
                index < count && !bytes.is_empty()
            }
            Self::Digest(_, step) => step.is_sound(),
            Self::Offer(offer) => offer.discarded <= offer.last,
            Self::Need { spans, .. } => spans.iter().all(|(first, last)| first <= last),
            Self::CatchUp(message) => message.is_sound(),
            Self::Status(status) => status.is_sound(),
            Self::Swim(_) | Self::Resend { .. } | Self::Pull | Self::Feedback { .. } => true,
        };
        InvalidMessage::unless(sound, "an item contradicts itself")
    }
}
