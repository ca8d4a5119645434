//! The order in which own messages come back, against a layer that follows a script.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use ordercast_protocol::{
    Delivery, Framing, Incarnation, InvalidMessage, Member, Name, Protocol, RunId,
    SendError as Refusal, Status, Time, Transmit,
};

use super::*;
use crate::{Receiver, SendError, Sender};

#[derive(Default)]
struct Script {
    room: usize,
    taken: Vec<u8>,
    events: VecDeque<RawEvent>,
}

impl Script {
    fn take(&mut self, parcel: Parcel) -> Result<(), Refusal<()>> {
        self.room = self.room.checked_sub(parcel.messages()).ok_or(Refusal::Full(()))?;
        self.taken.extend(parcel.into_messages().map(|message| message[0]));
        Ok(())
    }
}

impl Protocol for Script {
    type Peer = Name;
    type Message = ();

    fn handle_message(&mut self, _: Time, _: Name, (): ()) -> Result<(), InvalidMessage> {
        unreachable!("only the driver calls this")
    }

    fn handle_timeout(&mut self, _: Time) {}

    fn poll_transmit(&mut self, _: Time) -> Option<Transmit<Name, ()>> {
        None
    }

    fn poll_timeout(&self) -> Option<Time> {
        None
    }
}

impl Broadcast for Script {
    type Payload = Bytes;
    type Sender = Run;

    fn broadcast(&mut self, _: Bytes) -> Result<(), Refusal<Bytes>> {
        unreachable!("only the driver calls this")
    }

    fn poll_event(&mut self) -> Option<RawEvent> {
        self.events.pop_front()
    }

    fn status(&self) -> Status<Name> {
        unreachable!("only the driver calls this")
    }
}

struct Node {
    layer: Script,
    application: Application,
    sender: Sender<u8>,
    receiver: Receiver<u8>,
}

impl Node {
    fn new(stop_at_gap: bool) -> Self {
        let (name, calls): (Name, _) = ("a".parse().unwrap(), tokio::sync::mpsc::channel(1).0);
        let direct = direct::Direct::new(name.clone(), ordercast_view::Config::default(), 1);
        let handoff = Handoff::new(Framing::Long, 1 << 20, None, stop_at_gap, direct);
        Self {
            layer: Script::default(),
            application: Application::new(handoff.clone(), Ordering::register(&name, &name, false)),
            sender: Sender::new(
                handoff.clone(),
                crate::group::call::Calls(calls),
                (crate::Order::Sequencer, ([127, 0, 0, 1], 1).into()),
            ),
            receiver: Receiver::new(handoff),
        }
    }

    fn turn(&mut self, room: usize, events: impl IntoIterator<Item = RawEvent>) {
        self.layer.room = room;
        self.layer.events.extend(events);
        while self.application.deliver(&mut self.layer, |_| None)
            | self.application.feed(|parcel| self.layer.take(parcel))
        {}
    }

    /// Message 1 has been delivered, 2 is in the layer, 3 waits for it, and 4 is in the outbox.
    async fn with_a_queue(stop_at_gap: bool) -> Self {
        let mut node = Self::new(stop_at_gap);
        node.sender.send(&1).await.unwrap();
        node.sender.send(&2).await.unwrap();
        node.turn(2, []);
        node.sender.send(&3).await.unwrap();
        node.turn(0, [own(1)]);
        node.sender.send(&4).await.unwrap();
        assert_eq!(read(&mut node.receiver, 1).await, "1");
        node
    }
}

fn own(number: u8) -> RawEvent {
    let run = Run { name: "a".parse().unwrap(), id: RunId(1) };
    Event::Deliver(Delivery::new(run, 1, vec![number].into()).own(true).at(Some(number.into())))
}

fn exclusion() -> [RawEvent; 3] {
    [Event::Excluded, Event::Unsettled(vec![1].into()), Event::Unconfirmed(vec![2].into())]
}

/// The next events, with `?` for unconfirmed.
async fn read(receiver: &mut Receiver<u8>, count: usize) -> String {
    let mut words = Vec::new();
    for _ in 0..count {
        let event = tokio::time::timeout(std::time::Duration::from_secs(10), receiver.recv());
        words.push(match event.await.unwrap().unwrap().unwrap() {
            crate::Event::Deliver(delivery) => delivery.payload.to_string(),
            crate::Event::Unconfirmed(number) => format!("{number}?"),
            other => format!("{other:?}"),
        });
    }
    words.join(" ")
}

#[tokio::test]
async fn a_message_that_comes_back_twice_leaves_receipts_in_step() {
    let mut node = Node::with_a_queue(false).await;
    let receipt = node.sender.send_tracked(&5).await.unwrap();
    node.turn(9, exclusion());
    node.turn(9, [3, 4, 5].map(own));
    assert_eq!(read(&mut node.receiver, 6).await, "Excluded 1? 2? 3 4 5");
    assert_eq!(receipt.await, Ok(Some(5)));
}

#[tokio::test]
async fn at_a_gap_the_queue_comes_back_in_order_and_nothing_is_sent_until_resumed() {
    let mut node = Node::with_a_queue(true).await;
    let lost = node.sender.send_tracked(&5).await.unwrap();
    node.turn(9, exclusion());
    assert_eq!(read(&mut node.receiver, 6).await, "Excluded 1? 2? 3? 4? 5?");
    assert!(lost.await.is_err());
    assert_eq!(node.sender.send(&6).await, Err(SendError::Gap));

    node.sender.resume();
    let receipt = node.sender.send_tracked(&7).await.unwrap();
    node.turn(9, []);
    node.turn(9, [own(7)]);
    assert_eq!((receipt.await, node.layer.taken), (Ok(Some(7)), vec![1, 2, 7]));
}

#[tokio::test]
async fn resuming_early_sends_only_what_is_sent_afterwards() {
    let mut node = Node::with_a_queue(true).await;
    let [excluded, unsettled, unconfirmed] = exclusion();
    node.turn(9, [excluded, unsettled]);
    node.sender.resume();
    node.sender.send(&7).await.unwrap();
    node.turn(9, [unconfirmed]);
    node.turn(9, [own(7)]);
    assert_eq!(read(&mut node.receiver, 6).await, "Excluded 1? 2? 3? 4? 7");
    assert_eq!(node.layer.taken, [1, 2, 7]);
}

#[tokio::test]
async fn a_send_that_waited_at_a_gap_fails_even_if_it_wakes_after_the_resume() {
    let mut node = Node::with_a_queue(true).await;
    node.sender.send_raw(&[5; 1 << 20]).await.unwrap();
    let sender = node.sender.clone();
    let mut waiting = pin!(sender.send(&6));
    // The first poll may only yield.
    for _ in 0..2 {
        assert_eq!(waiting.as_mut().poll(&mut Context::from_waker(Waker::noop())), Poll::Pending);
    }
    node.turn(9, exclusion());
    node.sender.resume();
    assert_eq!(waiting.await, Err(SendError::Gap));
}

#[tokio::test]
async fn a_sender_that_waited_is_admitted_even_if_another_fills_the_outbox_first() {
    let (mut node, large) = (Node::new(false), vec![1; 1 << 20]);
    node.sender.send_raw(&large).await.unwrap();
    let sender = node.sender.clone();
    let mut waiting = pin!(sender.send(&2));
    // The first poll of each pair may only yield.
    let mut poll_twice = || {
        (0..2).any(|_| waiting.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready())
    };
    assert!(!poll_twice());
    node.turn(9, []);
    node.sender.send_raw(&large).await.unwrap();
    assert!(poll_twice());
    node.turn(9, []);
    assert_eq!(node.layer.taken, [1, 1, 2]);
}

#[tokio::test]
async fn a_halt_ends_the_events_with_its_reason_after_the_unconfirmed_messages() {
    let mut node = Node::with_a_queue(false).await;
    node.turn(0, [Event::Halted(Halt::Replaced), Event::Unconfirmed(vec![2].into()), Event::Left]);
    node.application.finish(None);
    assert_eq!(read(&mut node.receiver, 3).await, "2? 3? 4?");
    assert!(matches!(node.receiver.recv().await, Err(RecvError::Halted(Halt::Replaced))));
}

#[tokio::test]
async fn an_application_that_is_always_behind_hears_of_each_leader_and_a_stalled_one_of_no_more() {
    let mut node = Node::new(false);
    let names = ["a", "b"].map(|name| name.parse::<Name>().unwrap());
    let members = names.clone().map(|name| Member::new(name, Incarnation(1), ""));
    let other = Run { name: names[1].clone(), id: RunId(1) };
    let message = || Event::Deliver(Delivery::new(other.clone(), 1, vec![0; 100_000].into()));
    node.turn(0, [Event::View(View::new(1, members.into()))]);
    node.turn(0, std::iter::repeat_with(message).take(1_000));
    // The second and the third come while it has stalled.
    for leader in [0, 1, 0] {
        node.application.note_leader(Some(names[leader].clone()), true);
    }
    let mut heard = Vec::new();
    while heard.len() < 2 {
        if let Some(crate::Event::Leader(name)) = node.receiver.recv_raw().await.unwrap() {
            heard.push(name);
        }
        node.turn(0, []);
        node.application.note_leader(Some(names[1].clone()), true);
        assert!(node.application.is_behind);
    }
    assert_eq!(heard, names);
}

#[tokio::test]
async fn a_member_that_must_end_does_so_though_its_inbox_is_full() {
    let mut node = Node::new(false);
    let unsettled = std::iter::repeat_with(|| Event::Unsettled(vec![1].into())).take(1_000);
    node.turn(0, unsettled.chain([Event::Left]));
    assert!(!node.application.has_left);
    node.application.end_for(RecvError::StateWithheld);
    node.turn(0, []);
    assert!(node.application.has_left);
}
