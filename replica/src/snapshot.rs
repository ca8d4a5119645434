//! A `Machine`'s snapshot: a header, the replica's own state, and the machine's. At application
//! version 0 it is the machine's alone, as a `StateMachine` writes it.

use bytes::{Bytes, BytesMut};

use crate::{
    CodecError, Machine,
    codec::Form,
    error::Stop,
    record::{self, Header},
    state::State,
    support::Support,
};

/// Gives only what reads back, since a snapshot may be all that is left of the state one day.
pub(crate) fn write<M: Machine>(machine: &M, state: &State) -> Result<Bytes, CodecError> {
    let (mut bytes, form) = (BytesMut::new(), Form::new(M::CODEC, state.version));
    if state.version > 0 {
        let header = Header { codec: M::CODEC.name().into(), version: state.version };
        record::begin(&(header, state), &mut bytes);
    }
    let start = bytes.len();
    M::write_snapshot(&machine.snapshot(), form.writer(&mut bytes))?;
    M::read_snapshot(form.reader(&bytes[start..]))?;
    Ok(bytes.freeze())
}

pub(crate) fn read<M: Machine>(position: u64, bytes: &[u8]) -> Result<(M::Snapshot, State), Stop> {
    let (Header { codec, version }, rest) = Header::read(bytes)?;
    let read = || {
        Support::of::<M>().check(&codec, version)?;
        let (state, rest) = match version {
            0 => (State::default(), rest),
            _ => postcard::take_from_bytes(rest).map_err(CodecError::custom)?,
        };
        let snapshot = M::read_snapshot(Form::new(M::CODEC, version).reader(rest))?;
        Ok((snapshot, State { version, position, ..state }))
    };
    read().map_err(|stop| if bytes.is_empty() { Stop::NoState } else { stop })
}
