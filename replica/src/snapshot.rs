//! A `Machine`'s snapshot: a header, the replica's own state, and the machine's, whole or in parts.
//! At application version 0 it is the machine's alone, as a `StateMachine` writes it.

use std::marker::PhantomData;

use bytes::{Buf, Bytes, BytesMut};
use ordercast_protocol::spool::Blob;

use crate::{
    CodecError, Machine, Parts,
    codec::Form,
    draft::{Draft, Outlet, Source},
    error::Stop,
    record::{self, Header, PARTS_MARK},
    state::State,
    support::Support,
};

/// Stands in the place of a length after the last part.
const END: u32 = u32::MAX;

/// The mark, the header and the replica's own state.
pub(crate) fn head<M: Machine>(state: &State) -> BytesMut {
    let header = Header { codec: M::CODEC.name().into(), version: state.version };
    let mut bytes = BytesMut::new();
    record::begin(&(header, state), &mut bytes);
    bytes
}

/// Reads what [`head`] wrote, and gives the bytes after it.
pub(crate) fn read_head<M: Machine>(position: u64, bytes: &[u8]) -> Result<(State, &[u8]), Stop> {
    let (Header { codec, version }, rest) = Header::read(bytes)?;
    Support::of::<M>().check(&codec, version)?;
    let (state, rest) = match rest.len() == bytes.len() {
        true => (State::default(), rest),
        false => postcard::take_from_bytes(rest).map_err(CodecError::custom)?,
    };
    Ok((State { version, position, ..state }, rest))
}

pub(crate) fn draft<M: Machine>(machine: &M, state: &State) -> Draft {
    let form = Form::new(M::CODEC, state.version);
    let head = if state.version > 0 { head::<M>(state) } else { BytesMut::new() };
    if let Some(parts) =
        (state.version > 0).then(|| machine.snapshot_parts(state.version)).flatten()
    {
        return Draft::new(move |out| write_parts::<M>(form, &head, parts, out));
    }
    let snapshot = machine.snapshot();
    Draft::new(move |out| {
        let mut bytes = BytesMut::new();
        encode::<M>(form, snapshot, &mut bytes).map(|()| _ = out(&head) && out(&bytes))
    })
}

/// Gives only what reads back, since a snapshot may be all that is left of the state one day.
fn encode<M: Machine>(
    form: Form,
    value: M::Snapshot,
    bytes: &mut BytesMut,
) -> Result<(), CodecError> {
    bytes.clear();
    M::write_snapshot(&value, form.writer(bytes))?;
    drop(value);
    M::read_snapshot(form.reader(bytes)).map(drop)
}

fn write_parts<M: Machine>(
    form: Form,
    head: &[u8],
    mut parts: Parts<M::Snapshot>,
    out: Outlet<'_>,
) -> Result<(), CodecError> {
    let frame = |out: Outlet<'_>, bytes: &[u8]| {
        let length = u32::try_from(bytes.len()).ok().filter(|length| *length < END);
        let length = length.ok_or_else(|| CodecError::custom("a part must be under 4 GiB"))?;
        Ok::<_, CodecError>(out(&length.to_le_bytes()) && out(bytes))
    };
    let (mut is_wanted, mut bytes) = (out(&PARTS_MARK) && frame(out, head)?, BytesMut::new());
    while is_wanted && let Some(part) = parts.next() {
        encode::<M>(form, part, &mut bytes)?;
        is_wanted = frame(out, &bytes)?;
    }
    _ = is_wanted && out(&END.to_le_bytes());
    Ok(())
}

/// The machine's share of a snapshot.
pub(crate) enum Contents<M: Machine> {
    Whole(M::Snapshot),
    Parts(PartReader<M>),
}

pub(crate) fn read<M: Machine>(position: u64, state: &Blob) -> Result<(Contents<M>, State), Stop> {
    let mut source = Source::new(state);
    if source.start()?.starts_with(&PARTS_MARK) {
        source.take(PARTS_MARK.len() as u64)?;
        let (state, _) = read_head::<M>(position, &next_frame(&mut source)?.unwrap_or_default())?;
        let form = Form::new(M::CODEC, state.version);
        let reader = PartReader { source, form, is_begun: false, end: None, machine: PhantomData };
        return Ok((Contents::Parts(reader), state));
    }
    let bytes = source.rest()?;
    let read = || {
        let (state, rest) = read_head::<M>(position, &bytes)?;
        let snapshot = M::read_snapshot(Form::new(M::CODEC, state.version).reader(rest))?;
        Ok((Contents::Whole(snapshot), state))
    };
    read().map_err(|stop| if bytes.is_empty() { Stop::NoState } else { stop })
}

fn next_frame(source: &mut Source) -> Result<Option<Bytes>, CodecError> {
    let length = source.take(size_of::<u32>() as u64)?.get_u32_le();
    (length != END).then(|| source.take(length.into())).transpose()
}

/// Decodes one part at a time. It ends early at one that does not decode.
pub(crate) struct PartReader<M> {
    source: Source,
    form: Form,
    is_begun: bool,
    end: Option<Result<(), CodecError>>,
    machine: PhantomData<fn(M)>,
}

impl<M: Machine> PartReader<M> {
    /// Checks that the machine has had every part.
    pub(crate) fn finish(mut self) -> Result<(), Stop> {
        let is_taken = self.is_begun && self.next().is_none();
        let unread =
            || CodecError::custom("it comes in parts, and `restore_parts` has not taken them all");
        Ok(self.end.filter(|_| is_taken).ok_or_else(unread)??)
    }
}

impl<M: Machine> Iterator for PartReader<M> {
    type Item = M::Snapshot;

    fn next(&mut self) -> Option<M::Snapshot> {
        self.is_begun = true;
        if self.end.is_some() {
            return None;
        }
        let decode = |bytes: Bytes| M::read_snapshot(self.form.reader(&bytes));
        match next_frame(&mut self.source).and_then(|frame| frame.map(decode).transpose()) {
            Ok(Some(part)) => return Some(part),
            ended => self.end = Some(ended.map(drop)),
        }
        None
    }
}

impl<M: Machine> Contents<M> {
    /// Decodes what has not been, and keeps none of it.
    pub(crate) fn check(self) -> Result<(), Stop> {
        let Self::Parts(mut parts) = self else { return Ok(()) };
        parts.by_ref().for_each(drop);
        parts.finish()
    }

    pub(crate) fn restore(self, machine: &mut M) -> Result<(), Stop> {
        match self {
            Self::Whole(snapshot) => machine.restore(snapshot),
            Self::Parts(mut parts) => {
                machine.restore_parts(&mut parts);
                parts.finish()?;
            }
        }
        Ok(())
    }
}
