//! Idempotency keys and the retained log, through the library.

use ordercast::{Event, HistoryError, Level, Order, Receiver, SendError, SendOnceError, Sender};

use crate::library::{alone, soon};

fn drain(mut events: Receiver<String>) {
    tokio::spawn(async move { while let Ok(Some(_)) = events.recv_raw().await {} });
}

async fn send_all(sender: &Sender<String>, count: usize, bytes: usize) {
    for _ in 0..count {
        sender.send_tracked_raw(&vec![7; bytes]).await.unwrap().await.unwrap();
    }
}

#[tokio::test]
async fn tries_that_travel_together_give_one_delivery_and_one_position() {
    for order in [Order::Sequencer, Order::Vote, Order::Consensus] {
        let (sender, mut events) = alone::<String>(|it| it.order(order)).await;
        let [one, two] = ["one", "two"].map(String::from);
        let send = async {
            let try_one = || sender.send_once(b"1", &one);
            let (first, second, other) =
                tokio::join!(try_one(), try_one(), sender.send_once(b"2", &two));
            let placed =
                [first, second, other].map(|it| it.map(|it| (it.position, it.is_repeat)).unwrap());
            let reused = sender.send_once(b"2", &one).await;
            assert!(matches!(reused, Err(SendOnceError::KeyReused { .. })), "{reused:?}");
            sender.send(&"end".into()).await.unwrap();
            placed
        };
        let receive = async {
            let mut seen = Vec::new();
            while seen.len() < 3 {
                if let Some(Event::Deliver(it)) = events.recv().await.unwrap() {
                    seen.push((it.seq, it.position.unwrap(), it.payload));
                }
            }
            seen
        };
        let ([first, second, other], seen) = soon(async { tokio::join!(send, receive) }).await;
        assert_eq!((first.0, first.1, other.1), (second.0, !second.1, false));
        assert_eq!(seen[first.0 as usize - 1], (first.0, first.0, one));
        assert_eq!(seen[2], (3, 3, "end".into()));
    }
}

#[tokio::test]
async fn a_key_is_refused_with_the_names_of_those_that_hold_the_level_down() {
    let (sender, events) = alone::<String>(|it| it.hold_level(Level::FIRST)).await;
    drain(events);
    let refusal = soon(sender.send_once_raw(b"key", b"")).await.unwrap_err();
    assert!(matches!(refusal, SendOnceError::NotSent(SendError::NeedsLevel(_))), "{refusal}");
    assert!(matches!(sender.history(0).await, Err(HistoryError::NoLog)));
}

#[tokio::test]
async fn a_history_starts_where_the_log_does_and_says_when_it_has_been_overtaken() {
    let (sender, events) =
        alone::<String>(|it| it.order(Order::Consensus).retain_bytes(50_000)).await;
    drain(events);
    send_all(&sender, 300, 1000).await;
    let mut recent = sender.history(297).await.unwrap();
    let positions = recent.next_batch().await.unwrap().into_iter().map(|it| it.position.unwrap());
    assert!(positions.eq(298..=300));
    assert!(recent.next_batch().await.unwrap().is_empty());

    let mut oldest = sender.history(0).await.unwrap();
    let start = oldest.position();
    assert!((1..260).contains(&start), "{start}");
    let cancel_at_every_wait = async {
        loop {
            tokio::select! {
                biased;
                batch = oldest.next_batch() => return batch.unwrap(),
                () = std::future::ready(()) => tokio::task::yield_now().await,
            }
        }
    };
    assert_eq!(soon(cancel_at_every_wait).await[0].position, Some(start + 1));
    send_all(&sender, 300, 1000).await;
    for _ in 0..2 {
        assert!(matches!(recent.next_batch().await, Err(HistoryError::Overtaken)));
    }
}
