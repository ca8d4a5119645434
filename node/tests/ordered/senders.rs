//! What a sender learns of its own messages, and that no sender or receiver starves another task.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use ordercast::{Bytes, Config, Event, Order, Receiver, SendError, Sender};
use tokio::{sync::mpsc, task::yield_now};

use crate::{
    library::{alone, cut_off, founders, next, proxied, soon},
    support::{Group, Process, Signal},
};

fn discard_events<T: 'static>(mut receiver: Receiver<T>) {
    tokio::spawn(async move { while let Ok(Some(_)) = receiver.recv_raw().await {} });
}

#[test]
fn lines_that_only_their_sender_delivered_are_unconfirmed_when_it_stops() {
    for order in ["sequencer", "causal"] {
        let group = Group::new("abc", &format!("--order {order}")).proxied();
        let [mut a, _b, _c] = group.form();
        cut_off(&group, "a");
        let lines: Vec<_> = (1..=100).map(|number| format!("line {number}")).collect();
        a.tell(lines.join("\n") + "\n");
        a.await_deliveries(100);
        a.signal(Signal::TERM);
        a.exit();
        let unconfirmed = a.events("unconfirmed");
        let texts: Vec<_> = unconfirmed.iter().map(|event| event["data"].clone()).collect();
        assert_eq!(texts, lines, "{order}");
    }
}

/// A member that is cut off, and has messages both in its layer and queued behind that.
struct Stranded {
    sender: Sender<(u32, String)>,
    /// The numbers of its own messages as they come back, and whether each was delivered.
    returned: mpsc::UnboundedReceiver<(u32, bool)>,
    /// How many messages it has accepted.
    sent: u32,
    _others: [Process; 2],
}

impl Stranded {
    /// Returns once the others have gone on without it, and the network has healed.
    async fn new(group: &Group, stop_at_gap: bool) -> Self {
        let config = proxied(group, "a").safe(true).stop_at_gap(stop_at_gap);
        let (sender, mut receiver) = config.start::<(u32, String)>().await.unwrap();
        let (mut b, c) = (group.start("b"), group.start("c"));
        while !matches!(soon(receiver.recv()).await.unwrap(), Some(Event::View(_))) {}
        b.await_view("abc");
        let (report, returned) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok(Some(event)) = receiver.recv_raw().await {
                let _ = match event {
                    Event::Deliver(own) if own.own => report.send((number(&own.payload), true)),
                    Event::Unconfirmed(payload) => report.send((number(&payload), false)),
                    _ => Ok(()),
                };
            }
        });

        cut_off(group, "a");
        let mut sent = 0;
        loop {
            let message = (sent, "x".repeat(50_000));
            match tokio::time::timeout(Duration::from_millis(500), sender.send(&message)).await {
                Ok(accepted) => accepted.unwrap(),
                Err(_) => break,
            }
            sent += 1;
            assert!(sent < 10_000, "nothing pushes back");
        }
        b.tell("this needs a's answer\n");
        b.await_view("bc");
        group.network.as_ref().unwrap().heal();
        b.await_view("abc");
        Self { sender, returned, sent, _others: [b, c] }
    }

    async fn next(&mut self) -> (u32, bool) {
        soon(self.returned.recv()).await.unwrap()
    }
}

fn number(payload: &[u8]) -> u32 {
    postcard::take_from_bytes(payload).unwrap().0
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sender_hears_of_a_gap_before_anything_beyond_it_is_delivered() {
    let group = Group::new("abc", "--safe").proxied();
    let mut a = Stranded::new(&group, false).await;
    let mut fates = Vec::new();
    for expected in 0..a.sent {
        let (number, is_delivered) = a.next().await;
        assert_eq!(number, expected);
        fates.push(is_delivered);
    }
    fates.dedup();
    assert_eq!(fates, [false, true]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_stop_at_gap_nothing_is_sent_beyond_a_gap_until_the_sender_resumes() {
    let group = Group::new("abc", "--safe").proxied();
    let mut a = Stranded::new(&group, true).await;
    for expected in 0..a.sent {
        assert_eq!(a.next().await, (expected, false));
    }
    let again = (0, String::new());
    assert_eq!(a.sender.send(&again).await, Err(SendError::Gap));
    a.sender.resume();
    let receipt = a.sender.send_tracked(&again).await.unwrap();
    // All that the group has delivered before it is b's line.
    assert_eq!((a.next().await, receipt.await), ((0, true), Ok(Some(2))));
}

/// Sends messages that each fill the node's queue, until the member stops. Counts them.
fn send_without_pause(sender: Sender<()>) -> Arc<AtomicUsize> {
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    tokio::spawn(async move {
        let large = vec![0; 1 << 20];
        while sender.send_raw(&large).await.is_ok() {
            count.fetch_add(1, Relaxed);
        }
    });
    sent
}

/// Fails if `work` is overtaken by many more messages than all buffers hold.
async fn in_turn<T>(sent: &AtomicUsize, work: impl Future<Output = T>) -> T {
    let limit = sent.load(Relaxed) + 300;
    let overtaken = async {
        while sent.load(Relaxed) < limit {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        output = soon(work) => output,
        () = overtaken => panic!("it starves"),
    }
}

async fn busy_pair(order: Order) -> (Sender<()>, Arc<AtomicUsize>) {
    let [a, b] = founders(order).map(|config| config.safe(true));
    discard_events(a.start::<()>().await.unwrap().1);
    let (sender, mut receiver) = b.start::<()>().await.unwrap();
    let sent = send_without_pause(sender.clone());
    for _ in 0..20 {
        while !matches!(soon(receiver.recv_raw()).await.unwrap(), Some(Event::Deliver(_))) {}
    }
    discard_events(receiver);
    (sender, sent)
}

#[tokio::test]
async fn a_barrier_is_served_in_turn_beside_a_sender_that_never_pauses() {
    for order in [Order::Sequencer, Order::Vote, Order::Consensus] {
        let (sender, sent) = busy_pair(order).await;
        for _ in 0..3 {
            in_turn(&sent, sender.barrier()).await.unwrap();
        }
        sender.leave();
    }
}

#[tokio::test]
async fn a_waiting_sender_is_served_in_turn_beside_one_that_never_pauses() {
    let (sender, sent) = busy_pair(Order::Sequencer).await;
    for _ in 0..10 {
        in_turn(&sent, sender.send(&())).await.unwrap();
    }
}

/// Counts the turns that the runtime gives to other tasks.
fn count_turns() -> Arc<AtomicUsize> {
    let turns = Arc::new(AtomicUsize::new(0));
    let count = turns.clone();
    tokio::spawn(async move {
        loop {
            count.fetch_add(1, Relaxed);
            yield_now().await;
        }
    });
    turns
}

#[tokio::test]
async fn slow_work_between_messages_leaves_the_runtime_its_turns() {
    let (sender, mut receiver) = alone::<u8>(|config| config).await;
    let mut last = None;
    for _ in 0..100 {
        last = Some(sender.send_tracked(&0).await.unwrap());
    }
    soon(last.unwrap()).await.unwrap();
    // Cheap messages come first, and must not teach the receiver that all are cheap.
    for _ in 0..80 {
        next(&mut receiver).await.unwrap();
    }

    // Neither call has to wait, and tokio's own budget would allow 128 of them.
    let turns = count_turns();
    for is_sending in [false, true] {
        yield_now().await;
        let before = turns.load(Relaxed);
        for _ in 0..20 {
            thread::sleep(Duration::from_millis(30));
            match is_sending {
                true => sender.send(&0).await.unwrap(),
                false => drop(next(&mut receiver).await.unwrap()),
            }
        }
        assert!(turns.load(Relaxed) >= before + 3, "sending: {is_sending}");
    }
}

#[tokio::test]
async fn an_application_that_works_on_each_message_is_not_excluded() {
    let [a, b, slow] = founders(Order::Sequencer).map(|config| config.safe(true));
    let (sender, receiver) = a.start::<u16>().await.unwrap();
    discard_events(receiver);
    discard_events(b.start::<u16>().await.unwrap().1);

    let work = async move {
        let (own, mut receiver) = slow.start::<u16>().await.unwrap();
        for _ in 0..1200 {
            match soon(receiver.recv()).await.unwrap().unwrap() {
                Event::Deliver(_) => thread::sleep(Duration::from_micros(4500)),
                Event::View(view) => assert_eq!(view.members.len(), 3),
                other => panic!("{other:?}"),
            }
        }
        // The news of an exclusion would be behind the backlog.
        let receipt = own.send_tracked(&0).await.unwrap();
        loop {
            match soon(receiver.recv()).await.unwrap().unwrap() {
                Event::Deliver(delivery) if delivery.own => break,
                Event::Deliver(_) => {}
                other => panic!("{other:?}"),
            }
        }
        receipt.await.unwrap();
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let worker = thread::spawn(move || runtime().block_on(work));
    // A safe message waits for every member, so a silent one would be excluded.
    while !worker.is_finished() {
        for _ in 0..20 {
            soon(sender.send(&0)).await.unwrap();
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    worker.join().unwrap();
}

/// The body of a test is no task, so a lone message takes the shortcut, and a burst does not.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn buffers_of_any_size_arrive_whole_and_in_order_one_by_one_and_in_bursts() {
    let sizes = [0, 1, 5_000, 30_000, 64_508, 64_510, 64_512, 65_536, 300_000];
    let payload =
        |(size, salt): (usize, usize)| Bytes::from_iter((0..size).map(|at| (at * salt) as u8));
    let payloads: Vec<_> = sizes.repeat(3).into_iter().zip(1..).map(payload).collect();
    for order in [Order::Sequencer, Order::Consensus] {
        let [a, b] = founders(order);
        let ((sender, mut own), (_other, mut theirs)) =
            (a.start::<()>().await.unwrap(), b.start::<()>().await.unwrap());
        for burst in payloads.chunks(1).chain(payloads.chunks(4)) {
            for payload in burst {
                soon(sender.send_buffer(payload.clone())).await.unwrap();
            }
            for payload in burst {
                assert!(
                    next_raw(&mut own).await == payload && next_raw(&mut theirs).await == payload
                );
            }
        }
        let refusal =
            sender.send_buffer(vec![0; Config::DEFAULT_MAX_MESSAGE_BYTES + 1].into()).await;
        assert!(matches!(refusal, Err(SendError::TooLarge { .. })));
    }
}

async fn next_raw(receiver: &mut Receiver<()>) -> Bytes {
    loop {
        if let Event::Deliver(delivery) = soon(receiver.recv_raw()).await.unwrap().unwrap() {
            return delivery.payload;
        }
    }
}
