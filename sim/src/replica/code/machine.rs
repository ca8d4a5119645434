//! A [`Machine`] or a [`StoredMachine`], run by a [`Replicator`].

use std::{any::Any, rc::Rc, sync::Arc};

use bytes::Bytes;
use ordercast_protocol::{Incarnation, Time};
use ordercast_replica::{
    Codec, CodecError, CommandError, Context, Machine, Parts, Reader, StoredMachine, Timestamp,
    Writer,
    driver::{
        Encoded, Now, Replicator, Saved, Settings, Stop, Summary, Support, decode_with, encode_with,
    },
};

use super::{
    Applied, Call, Circumstances, Code, Dice, Event, Form, Input, Outcome, Replica, Request, Store,
    Terms, Value, Watched, downcast,
};

impl Code {
    pub(in crate::replica) fn of_machine<M: Machine>(
        new: impl Fn() -> M + 'static,
        command: impl Fn(&M, &mut Dice) -> M::Command + 'static,
    ) -> Self {
        Self::replicated(
            move |settings, _| Ok(Replicator::new(Watched::new(new()), settings)),
            command,
        )
    }

    pub(in crate::replica) fn of_stored_machine<M: StoredMachine, S: Send + Sync + 'static>(
        new_store: impl Fn() -> S + 'static,
        open: impl Fn(&S) -> M + 'static,
        command: impl Fn(&M, &mut Dice) -> M::Command + 'static,
    ) -> Self {
        let start = move |settings, slot: &mut Option<Store>| {
            let store = slot.take().and_then(|it| it.downcast().ok());
            let store = store.unwrap_or_else(|| Arc::new(new_store()));
            *slot = Some(store.clone());
            let machine = Watched { _store: slot.clone(), ..Watched::new(open(&store)) };
            Replicator::stored(machine, settings)
        };
        Self::replicated(start, command)
    }

    fn replicated<M: Machine>(
        start: impl Fn(Settings, &mut Option<Store>) -> Result<Replicator<Watched<M>, usize>, Stop>
        + 'static,
        command: impl Fn(&M, &mut Dice) -> M::Command + 'static,
    ) -> Self {
        Self {
            support: Support::of::<M>(),
            start: Box::new(move |settings, store| Ok(Box::new(start(settings, store)?))),
            draw: Box::new(move |machine, dice| request::<M>(command(downcast(machine), dice))),
            invariants: Vec::new(),
            contrast: None,
            read_output: Some(|kept| Ok(Value::of(&decode_with::<M::Output>(M::CODEC, kept)?))),
        }
    }
}

fn request<M: Machine>(command: M::Command) -> Request {
    let shown = Value::of(&command);
    let encode = move |id, mut summary: Summary| {
        // A caller may outlast this code. The replicator then gives the command the newer form.
        summary.version = summary.version.min(M::VERSION);
        Encoded::new::<M>(&command, id, &summary)
    };
    Request { command: shown, form: Form::Versioned(Rc::new(encode)) }
}

impl<M: Machine> Replica for Replicator<Watched<M>, usize> {
    fn handle_event(&mut self, event: Event) -> Result<(), Stop> {
        self.handle_event(event)
    }

    fn transmit(&mut self, now: Now, send: &mut dyn FnMut(&[u8]) -> bool) -> Option<Time> {
        self.transmit(now, send)
    }

    fn submit(&mut self, request: &Request, terms: Terms) -> Result<(), CommandError> {
        let Form::Versioned(encode) = &request.form else { return Err(CommandError::Closed) };
        self.submit(encode(terms.id, self.summary())?, terms.asked, terms.deadline, terms.caller);
        Ok(())
    }

    fn poll_outcome(&mut self) -> Option<(usize, Outcome)> {
        self.poll_outcome().map(|(caller, outcome)| (caller, outcome.map(|it| Value::of(&it))))
    }

    fn close(&mut self) {
        self.close();
    }

    fn allow_version(&mut self, version: u32) {
        self.allow_version(version);
    }

    fn save(&mut self) {
        self.save();
    }

    fn bind(&mut self, directory: Incarnation) -> Option<u64> {
        self.bind(directory);
        match self.saved() {
            Saved::Position(it, position) if it == directory => Some(position),
            _ => None,
        }
    }

    fn vet(&self, events: &[Event]) -> Result<(), Stop> {
        events.iter().try_for_each(self.vetter())
    }

    fn snapshot(&self) -> Result<Bytes, Stop> {
        self.snapshot()
    }

    fn summary(&self) -> Summary {
        self.summary()
    }

    fn position(&self) -> u64 {
        self.position()
    }

    fn time(&self) -> Timestamp {
        self.time()
    }

    fn session_time(&self, now: Now) -> Timestamp {
        self.session_clock().time(now)
    }

    fn machine(&self) -> &dyn Any {
        &self.machine().inner
    }

    fn state(&self) -> Value {
        Value::of(&self.machine().snapshot())
    }

    fn take_calls(&self) -> Vec<Call> {
        self.machine().calls.take()
    }
}

impl<M> Watched<M> {
    fn note(&mut self, input: Input, context: &Context<'_>, applied: Option<Applied>) {
        let context = (context.version() > 0).then(|| Circumstances {
            position: context.position(),
            sender: context.sender().cloned(),
            view: context.view().clone(),
            time: context.time(),
            version: context.version(),
        });
        self.calls.get_mut().push(Call { input, context, applied });
    }
}

impl<M: Machine> Machine for Watched<M> {
    type Command = M::Command;
    type Output = M::Output;
    type Snapshot = M::Snapshot;
    const CODEC: Codec = M::CODEC;
    const VERSION: u32 = M::VERSION;
    const OLDEST_VERSION: u32 = M::OLDEST_VERSION;

    fn apply(&mut self, command: M::Command, context: &mut Context<'_>) -> M::Output {
        let shown = Value::of(&command);
        let output = self.inner.apply(command, context);
        let kept = encode_with(M::CODEC, &output).ok().filter(|_| context.version() > 0);
        let applied = Applied { command: shown, output: Value::of(&output), kept };
        self.note(Input::Command, context, Some(applied));
        output
    }

    fn on_timer(&mut self, key: u64, context: &mut Context<'_>) {
        self.inner.on_timer(key, context);
        self.note(Input::Timer(key), context, None);
    }

    fn on_view(&mut self, context: &mut Context<'_>) {
        self.inner.on_view(context);
        self.note(Input::View, context, None);
    }

    fn on_upgrade(&mut self, from: u32, context: &mut Context<'_>) {
        self.inner.on_upgrade(from, context);
        self.note(Input::Upgrade { from }, context, None);
    }

    fn snapshot(&self) -> M::Snapshot {
        self.inner.snapshot()
    }

    fn restore(&mut self, snapshot: M::Snapshot) {
        self.inner.restore(snapshot);
    }

    fn snapshot_parts(&self, version: u32) -> Option<Parts<M::Snapshot>> {
        self.inner.snapshot_parts(version)
    }

    fn restore_parts(&mut self, parts: &mut dyn Iterator<Item = M::Snapshot>) {
        self.inner.restore_parts(parts);
    }

    fn version_for(command: &M::Command) -> u32 {
        M::version_for(command)
    }

    fn digest(&self, version: u32) -> Option<u64> {
        self.inner.digest(version)
    }

    fn write_command(command: &M::Command, to: Writer<'_>) -> Result<(), CodecError> {
        M::write_command(command, to)
    }

    fn read_command(from: Reader<'_>) -> Result<M::Command, CodecError> {
        M::read_command(from)
    }

    fn write_snapshot(snapshot: &M::Snapshot, to: Writer<'_>) -> Result<(), CodecError> {
        M::write_snapshot(snapshot, to)
    }

    fn read_snapshot(from: Reader<'_>) -> Result<M::Snapshot, CodecError> {
        M::read_snapshot(from)
    }
}

impl<M: StoredMachine> StoredMachine for Watched<M> {
    fn save(&mut self, bookmark: &[u8]) {
        self.inner.save(bookmark);
    }

    fn bookmark(&self) -> Option<Vec<u8>> {
        self.inner.bookmark()
    }
}
