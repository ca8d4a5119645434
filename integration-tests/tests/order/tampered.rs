//! A layer with its sends or its events changed.

use ordercast_protocol::{
    Broadcast, Event, InvalidMessage, MemberId, Protocol, SendError, Status, Time, Transmit,
};
use ordercast_sim::Probe;
use ordercast_sim::group::FixedLayer;
use ordercast_total::Sequencer;

type Poll<L> = Box<dyn FnMut(&mut L) -> Option<Event<Probe>>>;

pub(crate) struct Tampered<L> {
    layer: L,
    send: fn(&mut L, Probe) -> Result<(), SendError<Probe>>,
    poll: Poll<L>,
}

/// Sends every third message as causal-only.
pub(crate) fn mixed(layer: Sequencer<Probe>) -> Tampered<Sequencer<Probe>> {
    let send = |layer: &mut Sequencer<Probe>, probe: Probe| match probe.number() % 3 {
        0 => layer.broadcast_causal(probe),
        _ => layer.broadcast(probe),
    };
    Tampered { layer, send, poll: Box::new(Broadcast::poll_event) }
}

pub(crate) fn with_events<L: FixedLayer>(
    layer: L,
    poll: impl FnMut(&mut L) -> Option<Event<Probe>> + 'static,
) -> Tampered<L> {
    Tampered { layer, send: L::broadcast, poll: Box::new(poll) }
}

impl<L: FixedLayer> Protocol for Tampered<L> {
    type Peer = MemberId;
    type Message = L::Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: MemberId,
        message: L::Message,
    ) -> Result<(), InvalidMessage> {
        self.layer.handle_message(now, from, message)
    }

    fn handle_timeout(&mut self, now: Time) {
        self.layer.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<MemberId, L::Message>> {
        self.layer.poll_transmit(now)
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.layer.poll_timeout()
    }
}

impl<L: FixedLayer> Broadcast for Tampered<L> {
    type Payload = Probe;
    type Sender = MemberId;

    fn broadcast(&mut self, probe: Probe) -> Result<(), SendError<Probe>> {
        (self.send)(&mut self.layer, probe)
    }

    fn poll_event(&mut self) -> Option<Event<Probe>> {
        (self.poll)(&mut self.layer)
    }

    fn status(&self) -> Status<MemberId> {
        self.layer.status()
    }
}
