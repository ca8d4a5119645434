//! Many groups on one endpoint.

use std::{future::poll_fn, net::SocketAddr, pin::Pin};

use futures_core::Stream;
use ordercast::{
    Config, Endpoint, EndpointConfig, Event, Order, Reason, Receiver, Remote, SendError, Sender,
    StartError,
};
use serde::de::DeserializeOwned;
use tokio::task::{spawn_blocking, yield_now};

use crate::{
    library::{alone, next, soon},
    support::{ORDERS, expect, free_address, run},
};

type Member<T> = (Sender<T>, Receiver<T>);

struct Trio([Endpoint; 3]);

impl Trio {
    async fn bind() -> Self {
        let bind = async |name| EndpointConfig::new(name, free_address()).bind().await.unwrap();
        Self([bind("a").await, bind("b").await, bind("c").await])
    }

    fn config(&self, index: usize, group: &str, order: Order) -> Config {
        let config = self.0[index].group(group).order(order).stateless();
        self.0.iter().fold(config, |config, peer| config.peer(peer.name(), peer.local_addr()))
    }

    async fn open<T>(&self, group: &str, order: Order) -> [Member<T>; 3] {
        let start = async |index| self.config(index, group, order).start().await.unwrap();
        [start(0).await, start(1).await, start(2).await]
    }
}

/// Takes events up to the next view of `members`.
async fn await_view<T: DeserializeOwned>(events: &mut Receiver<T>, members: &str) -> u64 {
    loop {
        if let Event::View(view) = soon(events.recv()).await.unwrap().unwrap() {
            let mut names: Vec<_> = view.members.iter().map(|it| it.name.as_str()).collect();
            names.sort_unstable();
            if names.concat() == members {
                return view.id;
            }
        }
    }
}

/// The established connections that were accepted at `address`.
fn accepted_at(address: SocketAddr) -> usize {
    let SocketAddr::V4(address) = address else { panic!("the tests use IPv4") };
    let local = format!("{:08X}:{:04X}", u32::from_le_bytes(address.ip().octets()), address.port());
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[1] == local && row[3] == "01").count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn groups_of_every_order_and_type_share_one_connection_to_each_peer() {
    let trio = Trio::bind().await;
    let mut numbers = Vec::new();
    for order in ORDERS {
        numbers.push(trio.open::<(String, u32)>(order, order.parse().unwrap()).await);
    }
    let mut flags = trio.open::<bool>("flags", Order::Sequencer).await;
    flags[2].0.send(&true).await.unwrap();
    for (order, members) in ORDERS.iter().zip(&mut numbers) {
        for number in 1..=500 {
            members[1].0.send(&(order.to_string(), number)).await.unwrap();
        }
    }
    for (order, members) in ORDERS.iter().zip(&mut numbers) {
        for (number, index) in (1..=500).flat_map(|it| [(it, 0), (it, 1), (it, 2)]) {
            assert_eq!(
                next(&mut members[index].1).await.unwrap().payload,
                (order.to_string(), number)
            );
        }
    }
    assert!(next(&mut flags[0].1).await.unwrap().payload);
    assert_eq!(trio.0.iter().map(|it| accepted_at(it.local_addr())).sum::<usize>(), 3);
}

#[tokio::test]
async fn a_group_is_closed_and_opened_again_while_another_goes_on_undisturbed() {
    let trio = Trio::bind().await;
    let mut steady = trio.open::<u8>("steady", Order::Sequencer).await;
    for order in [Order::Sequencer, Order::Consensus] {
        let group = order.to_string();
        let [mut a, mut b, mut c] = trio.open::<u8>(&group, order).await;
        for member in [&mut a, &mut b, &mut c] {
            await_view(&mut member.1, "abc").await;
        }
        let refusal = trio.config(2, &group, order).start::<u8>().await.unwrap_err();
        assert!(refusal.to_string().contains("open on this endpoint already"), "{refusal}");
        c.0.leave();
        let left = async { while c.1.recv().await.unwrap().is_some() {} };
        tokio::join!(soon(left), await_view(&mut a.1, "ab"), await_view(&mut b.1, "ab"));

        let mut c = trio.config(2, &group, order).start::<u8>().await.unwrap();
        c.0.send(&7).await.unwrap();
        let delivered = tokio::join!(next(&mut a.1), next(&mut b.1), next(&mut c.1));
        assert_eq!([delivered.0, delivered.1, delivered.2].map(|it| it.unwrap().payload), [7; 3]);
    }
    steady[2].0.send(&1).await.unwrap();
    next(&mut steady[0].1).await.unwrap();
    assert_eq!(steady[0].0.status().await.unwrap().view.unwrap().id, 1);
}

#[tokio::test]
async fn a_group_whose_reader_has_stopped_holds_up_no_other() {
    let trio = Trio::bind().await;
    let stuck = trio.open::<String>("stuck", Order::Sequencer).await;
    let mut live = trio.open::<u32>("live", Order::Consensus).await;
    let (line, sender) = ("x".repeat(50_000), &stuck[0].0);
    let is_stuck = async || {
        let waits = sender.status().await.unwrap().waits;
        sender.try_send(&line) == Err(SendError::Full)
            && waits.iter().any(|wait| wait.reason == Reason::Application)
    };
    soon(async { while !is_stuck().await {} }).await;
    for number in 0..200 {
        live[1].0.send(&number).await.unwrap();
        for (_, events) in &mut live {
            assert_eq!(next(events).await.unwrap().payload, number);
        }
    }
    assert!(sender.status().await.unwrap().delivered < 200);
}

#[tokio::test]
async fn a_process_of_another_group_takes_no_members_name() {
    let trio = Trio::bind().await;
    let [mut a, _b, _c] = trio.open::<u8>("ours", Order::Sequencer).await;
    await_view(&mut a.1, "abc").await;
    let (_, mut other) = trio.0[0].group("theirs").stateless().start::<u8>().await.unwrap();
    tokio::spawn(async move { while let Ok(Some(_)) = other.recv().await {} });
    let config = Config::new("b", "127.0.0.1:0").group("theirs").join(trio.0[0].local_addr());
    await_view(&mut config.start::<u8>().await.unwrap().1, "ab").await;
    let status = a.0.status().await.unwrap();
    assert!(status.view.unwrap().id == 1 && status.peers.iter().all(|peer| peer.linked));
}

#[tokio::test]
async fn an_operator_names_the_group_and_a_member_says_which_group_its_peer_lacks() {
    let trio = Trio::bind().await;
    let mut first = trio.open::<u8>("first", Order::Sequencer).await;
    let lonely = trio.config(0, "second", Order::Vote).start::<u8>().await.unwrap();
    await_view(&mut first[0].1, "abc").await;
    let lacks =
        |it: &String| it.starts_with("cannot link with b at") && it.contains("`second` open");
    soon(async { while !lonely.0.status().await.unwrap().warnings.iter().any(lacks) {} }).await;

    let a = trio.0[0].local_addr();
    let groups = Remote::new(a.into(), None).groups().await.unwrap();
    assert_eq!(groups, ["first", "second"].map(|it| it.parse().unwrap()));
    let commands = move || {
        assert_eq!(run(&format!("status {a} --json")).1.lines().count(), 2);
        expect(&format!("status {a} --group second"), 0, "second, ordered by vote");
        expect(&format!("status {a} --group third"), 1, "first, second");
        expect(&format!("remove c --via {a}"), 1, "--group");
        expect(&format!("remove c --via {a} --group first"), 0, "removed c");
    };
    spawn_blocking(commands).await.unwrap();
}

#[tokio::test]
async fn closing_an_endpoint_ends_its_groups_and_frees_its_port() {
    let trio = Trio::bind().await;
    let [mut a, _b, mut c] = trio.open::<u8>("g", Order::Sequencer).await;
    await_view(&mut c.1, "abc").await;
    let ended = async { while c.1.recv().await.unwrap().is_some() {} };
    tokio::join!(soon(trio.0[2].close()), soon(ended), await_view(&mut a.1, "ab"));
    EndpointConfig::new("c", trio.0[2].local_addr()).bind().await.unwrap();
    let refusal = trio.0[2].group("h").start::<u8>().await.unwrap_err();
    assert!(refusal.to_string().contains("has been closed"), "{refusal}");
    let misplaced = trio.0[0].group("h").insecure(true).start::<u8>().await.unwrap_err();
    assert!(matches!(&misplaced, StartError::Settings(text) if text.contains("EndpointConfig")));
}

#[tokio::test]
async fn try_send_refuses_only_when_full_and_the_stream_gives_all_that_it_accepted() {
    let (sender, mut events) = alone::<usize>(|config| config).await;
    let accepted = (0..1_000_000).take_while(|number| sender.try_send(number).is_ok()).count();
    assert_eq!((accepted, sender.try_send(&0)), (2048, Err(SendError::Full)));
    yield_now().await;
    sender.leave();
    let mut delivered = Vec::new();
    while let Some(event) = soon(poll_fn(|cx| Pin::new(&mut events).poll_next(cx))).await {
        if let Event::Deliver(message) = event.unwrap() {
            delivered.push(message.payload);
        }
    }
    assert!(delivered.into_iter().eq(0..accepted));
}
