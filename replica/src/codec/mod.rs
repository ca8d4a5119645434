//! How an application's values become bytes.

pub(crate) mod compact;
mod described;
mod error;
mod guard;
#[cfg(test)]
mod tests;

use std::fmt;

use bytes::{Bytes, BytesMut};
use serde::{Serialize, de::DeserializeOwned};

pub use self::error::CodecError;

/// How much deeper a snapshot may hold a value than the command that brought it.
const SNAPSHOT_LEVELS: usize = 32;

/// The encoding of a [`Machine`](crate::Machine)'s commands, outputs and snapshots. A group keeps
/// the one that it was founded with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// The smallest and fastest. It does not describe its data, so a reordered enum or a changed
    /// field may decode as something else.
    Postcard,
    /// Names each field and variant. Adding a field that has a default, adding a variant, and
    /// reordering either are safe. Choose it for anything that is stored.
    MessagePack,
}

impl Codec {
    /// The name under which it is recorded with a group.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Postcard => "postcard",
            Self::MessagePack => "messagepack",
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How the values of one application version are encoded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Form {
    codec: Codec,
    version: u32,
}

impl Form {
    /// Version 0 is that of a [`StateMachine`](crate::StateMachine), which knows only postcard.
    pub(crate) fn new(codec: Codec, version: u32) -> Self {
        Self { codec: if version == 0 { Codec::Postcard } else { codec }, version }
    }

    pub(crate) fn writer(self, buffer: &mut BytesMut) -> Writer<'_> {
        Writer { form: self, buffer }
    }

    pub(crate) fn reader(self, bytes: &[u8]) -> Reader<'_> {
        Reader { form: self, bytes, depth: 0 }
    }

    /// Refuses a command that is too deep for a snapshot to keep its contents.
    pub(crate) fn command_checker(self, bytes: &[u8]) -> Reader<'_> {
        Reader { form: self, bytes, depth: SNAPSHOT_LEVELS }
    }
}

/// Takes one value, in a form that all code of some application version can read.
#[derive(Debug)]
pub struct Writer<'a> {
    form: Form,
    buffer: &'a mut BytesMut,
}

impl Writer<'_> {
    /// The version whose form is needed.
    pub fn version(&self) -> u32 {
        self.form.version
    }

    /// Encodes `value` with the group's codec.
    ///
    /// # Errors
    /// The codec cannot write it.
    pub fn write<T: Serialize + ?Sized>(self, value: &T) -> Result<(), CodecError> {
        match self.form.codec {
            Codec::Postcard => compact::encode(value, self.buffer).map(drop),
            Codec::MessagePack => described::encode(value, self.buffer),
        }
    }
}

/// Gives one value that was written in the form of some application version.
#[derive(Debug)]
pub struct Reader<'a> {
    form: Form,
    bytes: &'a [u8],
    /// How many levels count as used.
    depth: usize,
}

impl Reader<'_> {
    /// The version whose form it has.
    pub fn version(&self) -> u32 {
        self.form.version
    }

    /// Decodes the value with the group's codec.
    ///
    /// # Errors
    /// It is not of that type.
    pub fn read<T: DeserializeOwned>(self) -> Result<T, CodecError> {
        match self.form.codec {
            Codec::Postcard => compact::decode_at(self.depth, self.bytes),
            Codec::MessagePack => described::decode_at(self.depth, self.bytes),
        }
    }
}

/// Encodes `value` as a group with `codec` keeps an output.
///
/// # Errors
/// The codec cannot write it.
pub fn encode_with<T: Serialize + ?Sized>(codec: Codec, value: &T) -> Result<Bytes, CodecError> {
    let mut buffer = BytesMut::new();
    Form::new(codec, 1).writer(&mut buffer).write(value)?;
    Ok(buffer.freeze())
}

/// Reads what [`encode_with`] wrote.
///
/// # Errors
/// It is not of that type.
pub fn decode_with<T: DeserializeOwned>(codec: Codec, bytes: &[u8]) -> Result<T, CodecError> {
    Form::new(codec, 1).reader(bytes).read()
}

/// A hash of `value` that is the same on every platform and in every release, for
/// [`Machine::digest`](crate::Machine::digest). It follows the order of a collection, so it does not
/// suit a `HashMap`. Gives `None` if the value cannot be serialized.
pub fn digest<T: Serialize + ?Sized>(value: &T) -> Option<u64> {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    rmp_serde::encode::write(&mut hash, value).ok()?;
    Some(hash.digest())
}
