//! The tokio handle.

use std::{convert::Infallible, time::Duration};

use ordercast::{
    Name,
    gossip::{
        Config, Error, Event, Health, NoState, Node, Tuning,
        crdt::{GCounter, OrSet},
    },
};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::support::{PATIENCE, free_address};

type Counter = GCounter<Name>;

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.expect("it finishes")
}

#[tokio::test]
async fn a_set_replicates_and_dropping_a_node_is_a_leave() {
    let (a, mut events) =
        Config::new("a", free_address()).start::<OrSet<u8, Name>>().await.unwrap();
    let config = Config::new("b", free_address()).seed(a.local_addr());
    let (b, _) = config.start::<OrSet<u8, Name>>().await.unwrap();
    b.set_metadata(b"rack 7").unwrap();
    b.update("set", |set, writer| set.insert(writer, 7)).await.unwrap();
    assert_eq!(&*patiently(a.next_change()).await.unwrap(), "set");
    assert_eq!((a.read("set", |set| set.contains(&7)), a.keys()), (Some(true), vec!["set".into()]));

    drop(b);
    loop {
        if let Some(Event::Member(member)) = patiently(events.recv()).await.unwrap()
            && member.health == Health::Left
        {
            break assert_eq!(member.metadata, "rack 7");
        }
    }
    a.leave().await.unwrap();
    assert!(matches!(a.publish(b"late").await, Err(Error::Left)));
    assert_eq!(events.recv().await.unwrap(), None);
}

#[tokio::test]
async fn publishing_waits_for_unread_events_until_they_are_read_or_dropped() {
    let mut tuning = Tuning::default();
    tuning.backlog = 1;
    let config = Config::new("a", free_address()).tuning(tuning);
    let (node, mut events) = config.start::<NoState>().await.unwrap();
    node.publish(b"1").await.unwrap();
    assert!(timeout(Duration::from_millis(50), node.publish(b"cancelled")).await.is_err());

    let both = async { [events.recv().await.unwrap(), events.recv().await.unwrap()] };
    let (published, received) = patiently(async { tokio::join!(node.publish(b"2"), both) }).await;
    let message =
        |data: &'static str| Event::Message { from: "a".parse().unwrap(), data: data.into() };
    assert_eq!((published.ok(), received), (Some(()), [Some(message("1")), Some(message("2"))]));

    drop(events);
    for _ in 0..1000 {
        patiently(node.publish(b"unread")).await.unwrap();
    }
}

async fn incarnation(node: &Node<Counter>) -> u64 {
    let mut seen = 0;
    let look = |_: &mut _, writer: &mut ordercast::gossip::crdt::Writer<_>| {
        seen = writer.incarnation();
        Ok::<_, Infallible>(Counter::new())
    };
    node.update("probe", look).await.unwrap();
    seen
}

#[tokio::test]
async fn only_a_data_directory_keeps_the_incarnation_and_it_keeps_what_peers_wrote() {
    let dir = TempDir::new().unwrap();
    let (plain, mut incarnations) = (Config::new("a", free_address()), Vec::new());
    let stored = plain.clone().data_dir(dir.path());
    let (a, _) = stored.clone().start::<Counter>().await.unwrap();
    let (b, _) = Config::new("b", free_address()).seed(a.local_addr()).start().await.unwrap();
    b.update("hits", |it: &mut Counter, writer| it.add(writer, 3)).await.unwrap();
    patiently(a.next_change()).await.unwrap();
    incarnations.push(incarnation(&a).await);
    b.leave().await.unwrap();
    a.leave().await.unwrap();

    for (config, hits) in [(stored.clone(), Some(3)), (plain, None)] {
        let (a, _) = config.start::<Counter>().await.unwrap();
        assert_eq!(a.read("hits", Counter::value), hits);
        incarnations.push(incarnation(&a).await);
        a.leave().await.unwrap();
    }
    assert!(incarnations[0] == incarnations[1] && incarnations[1] != incarnations[2]);
    let error = stored.start::<NoState>().await.unwrap_err();
    assert!(error.to_string().contains("another type of value"), "{error}");
}

#[tokio::test]
async fn a_seed_may_be_a_name() {
    let (b, _) = Config::new("b", "127.0.0.1:0").start::<Counter>().await.unwrap();
    let seed = format!("localhost:{}", b.local_addr().port());
    let (a, _) = Config::new("a", "127.0.0.1:0").seed(seed).start::<Counter>().await.unwrap();
    b.update("hits", |it, writer| it.add(writer, 1)).await.unwrap();
    assert_eq!(&*patiently(a.next_change()).await.unwrap(), "hits");
}

#[tokio::test]
async fn the_gauges_of_a_node_that_has_left_show_that() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let gauges = || {
        let page = recorder.handle().render();
        ["ordercast_gossip_up{", "state=\"alive\""].map(|part| {
            let line = page.lines().find(|line| line.contains(part))?;
            line.rsplit(' ').next()?.parse::<u32>().ok()
        })
    };
    let (node, _) = Config::new("a", "127.0.0.1:0").start::<Counter>().await.unwrap();
    // The driver's first turn sets the gauges, and ends a flush.
    node.update("hits", |it, writer| it.add(writer, 1)).await.unwrap();
    node.flush().await.unwrap();
    assert_eq!(gauges(), [Some(1); 2]);
    node.leave().await.unwrap();
    assert_eq!(gauges(), [Some(0); 2]);
}
