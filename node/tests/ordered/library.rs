//! The typed API, with all members in one process.

use std::time::Duration;

use ordercast::{
    BarrierError, Config, Delivery, Event, ExecuteError, Order, Receiver, RecvError, SendError,
    Sender, StartError, StateMachine,
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::support::{Group, ORDERS, PATIENCE, free_address};

const AT_ONCE: Duration = Duration::ZERO;

pub(crate) fn founders<const N: usize>(order: Order) -> [Config; N] {
    let list: [_; N] = std::array::from_fn(|index| (format!("m{index}"), free_address()));
    list.clone().map(|(name, address)| {
        let config = Config::new(name, address).order(order);
        list.iter().fold(config, |config, (name, address)| config.peer(name, address))
    })
}

pub(crate) async fn alone<T>(adjust: impl FnOnce(Config) -> Config) -> (Sender<T>, Receiver<T>) {
    adjust(Config::new("a", "127.0.0.1:0")).start().await.unwrap()
}

/// A founder of a group whose connections all pass through its proxies.
pub(crate) fn proxied(group: &Group, name: &str) -> Config {
    let config = Config::new(name, group.addresses[name]).advertise("0.0.0.0:1");
    let flags = group.peers(name);
    let peers = flags.split(' ').filter_map(|word| word.split_once('='));
    peers.fold(config, |config, (name, address)| config.peer(name, address))
}

pub(crate) fn cut_off(group: &Group, name: &str) {
    let network = group.network.as_ref().unwrap();
    for other in group.addresses.keys() {
        network.stall(name, other);
        network.stall(other, name);
    }
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.expect("gave up waiting")
}

pub(crate) async fn next<T: DeserializeOwned>(
    receiver: &mut Receiver<T>,
) -> Result<Delivery<T>, RecvError> {
    loop {
        if let Event::Deliver(delivery) =
            timeout(PATIENCE, receiver.recv()).await.unwrap()?.unwrap()
        {
            return Ok(delivery);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_order_carries_typed_messages_and_receipts_give_their_positions() {
    for order in ORDERS.map(|order| order.parse::<Order>().unwrap()) {
        let mut members = tokio::task::JoinSet::new();
        for config in founders::<3>(order) {
            let (sender, mut receiver) = config.start::<(u32, String)>().await.unwrap();
            let sending = tokio::spawn(async move {
                let mut receipts = Vec::new();
                for number in 1..=5000 {
                    receipts.push(sender.send_tracked(&(number, "é".into())).await.unwrap());
                }
                receipts
            });
            members.spawn(async move {
                let mut own = Vec::new();
                for _ in 0..15_000 {
                    let delivery = next(&mut receiver).await.unwrap();
                    assert_eq!(delivery.payload, (delivery.seq as u32, "é".into()));
                    assert_eq!(delivery.position.is_some(), order.is_total());
                    own.extend(delivery.own.then_some(delivery.position));
                }
                assert_eq!(own.len(), 5000);
                for (receipt, position) in sending.await.unwrap().into_iter().zip(own) {
                    assert_eq!(receipt.await, Ok(position));
                }
                receiver
            });
        }
        members.join_all().await;
    }
}

#[tokio::test]
async fn a_cancelled_send_sends_nothing_and_a_cancelled_recv_loses_nothing() {
    let [first, second] = founders(Order::Sequencer);
    let (sender, mut receiver) = first.start::<u32>().await.unwrap();
    // With its co-founder missing, the member fills up, and `send` waits.
    let mut sent = 0;
    while timeout(Duration::from_millis(100), sender.send(&sent)).await.is_ok() {
        sent += 1;
        assert!(sent < 100_000, "nothing pushes back");
    }
    let (_, mut other) = second.start::<u32>().await.unwrap();
    tokio::spawn(async move { while other.recv().await.is_ok_and(|event| event.is_some()) {} });
    tokio::spawn(async move { sender.send(&u32::MAX).await });
    for expected in (0..sent).chain([u32::MAX]) {
        let delivery = loop {
            if let Ok(delivery) = timeout(AT_ONCE, next(&mut receiver)).await {
                break delivery.unwrap();
            }
        };
        assert_eq!(delivery.payload, expected);
    }
}

#[tokio::test]
async fn bad_messages_are_errors_and_the_next_one_is_delivered() {
    let (sender, mut receiver) = alone::<String>(|config| config.max_message_bytes(10)).await;
    let refusal = sender.send(&"0123456789".into()).await;
    assert_eq!(refusal, Err(SendError::TooLarge { bytes: 11, limit: 10 }));
    sender.send_raw(b"\x01\xff").await.unwrap();
    sender.send_raw(b"\x01ab").await.unwrap();
    sender.send(&"fine".into()).await.unwrap();
    for position in [1, 2] {
        let Err(RecvError::Undecodable { delivery, .. }) = next(&mut receiver).await else {
            panic!()
        };
        assert_eq!(delivery.position, Some(position));
    }
    assert_eq!(next(&mut receiver).await.unwrap().payload, "fine");
}

#[tokio::test]
async fn leaving_hands_back_what_was_never_sent_and_frees_the_port() {
    let [config, _] = founders(Order::Causal);
    let (sender, mut receiver) = config.clone().start::<u8>().await.unwrap();
    let receipt = sender.send_tracked(&7).await.unwrap();
    sender.leave();
    assert_eq!(sender.send(&8).await, Err(SendError::Closed));
    assert!(matches!(receiver.recv().await, Ok(Some(Event::Unconfirmed(7)))));
    assert!(matches!(receiver.recv().await, Ok(None)));
    assert!(receipt.await.is_err() && sender.status().await.is_err());
    config.start::<u8>().await.unwrap();
}

#[tokio::test]
async fn the_library_too_needs_a_key_or_an_opt_in_beyond_loopback() {
    let refusal = Config::new("a", "0.0.0.0:0").start::<u8>().await.unwrap_err();
    assert!(matches!(refusal, StartError::Exposed(_)));
    let refusal =
        Config::new("a", "127.0.0.1:0").order(Order::Causal).replicate(Text::default()).await;
    assert!(refusal.unwrap_err().to_string().contains("needs a total order"));
}

#[derive(Default)]
pub(crate) struct Text(pub(crate) String);

impl StateMachine for Text {
    type Command = String;
    type Output = usize;
    type Snapshot = String;

    fn apply(&mut self, more: String) -> usize {
        self.0 += &more;
        self.0.len()
    }

    fn snapshot(&self) -> String {
        self.0.clone()
    }

    fn restore(&mut self, text: String) {
        self.0 = text;
    }
}

#[tokio::test]
async fn a_joiner_gets_a_large_state_and_a_barrier_makes_reads_current() {
    for order in [Order::Sequencer, Order::Vote, Order::Consensus] {
        let config = |name| Config::new(name, "127.0.0.1:0").order(order).safe(true);
        let a = config("a").replicate(Text::default()).await.unwrap();
        for megabytes in 1..=20 {
            assert_eq!(a.execute(&"x".repeat(1 << 20), PATIENCE).await, Ok(megabytes << 20));
        }
        let b = config("b").join(a.local_addr()).replicate(Text::default()).await.unwrap();
        assert_eq!(b.execute(&"y".into(), PATIENCE).await, Ok((20 << 20) + 1));
        for _ in 0..50 {
            let length = a.execute(&"z".into(), PATIENCE).await.unwrap();
            timeout(PATIENCE, b.barrier()).await.unwrap().unwrap();
            assert_eq!(b.read(|text| text.0.len()), length);
        }
        b.leave().await.unwrap();
        a.execute(&"alone again".into(), PATIENCE).await.unwrap();
    }
    let (sender, _receiver) = alone::<u8>(|config| config).await;
    assert_eq!(sender.barrier().await, Err(BarrierError::Unsupported));
}

#[tokio::test]
async fn a_timeout_leaves_the_outcome_unknown_and_later_results_in_step() {
    let [first, second] = founders(Order::Sequencer);
    let a = first.replicate(Text::default()).await.unwrap();
    let early = a.execute(&"early".into(), Duration::from_millis(50)).await;
    assert_eq!(early, Err(ExecuteError::OutcomeUnknown));
    let _b = second.replicate(Text::default()).await.unwrap();
    assert_eq!(a.execute(&"!".into(), PATIENCE).await, Ok("early!".len()));
}

#[tokio::test]
async fn a_replica_says_when_it_has_the_state_and_why_it_stopped() {
    for order in [Order::Sequencer, Order::Consensus] {
        let config = |name| Config::new(name, "127.0.0.1:0").order(order);
        let a = config("a").replicate(Text::default()).await.unwrap();
        a.clone().execute(&"x".repeat(1 << 20), PATIENCE).await.unwrap();
        let b = config("b").join(a.local_addr()).replicate(Text::default()).await.unwrap();
        timeout(PATIENCE, b.joined()).await.unwrap().unwrap();
        assert_eq!(b.read(|text| text.0.len()), 1 << 20);

        let twin = config("b").join(a.local_addr()).replicate(Text::default()).await.unwrap();
        assert!(timeout(PATIENCE, twin.joined()).await.unwrap().is_err());
        assert!(twin.stopped().await.unwrap_err().to_string().contains("duplicate name"));
        let (left, stopped) = tokio::join!(b.leave(), b.stopped());
        assert!(left.is_ok() && stopped.is_ok());
    }
}
