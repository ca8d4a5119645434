use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::BytesMut;
use tokio::net::{TcpListener, TcpStream};

use super::{
    cipher::Cipher,
    greeting::{Greeting, Verdict},
    wire::ReplyFrame,
    *,
};
use crate::{Config, Event, Keyring, Order, Remote, codec};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn hello(member: &str, process: u64, port: u16) -> Hello {
    Hello {
        name: name(member),
        process,
        address: format!("h:{port}").parse().unwrap(),
        group: name("g"),
        group_id: Some(GroupId(300)),
        order: Order::Vote,
        safe: true,
        max_message_bytes: 9,
        founders: vec![name("a"), name("b")],
    }
}

async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (near, listener.accept().await.unwrap().0)
}

async fn candidate(hello: Hello, attempt: u64) -> Candidate {
    Candidate {
        connection: Connection::new(socket_pair().await.0, Wire::NEWEST, None),
        hello,
        attempt,
        standing: None,
    }
}

fn no_peers() -> Peers {
    Peers::new(Traffic::register(&name("g"), &name("a")), Timeouts::default())
}

fn encoded(value: &impl Serialize) -> BytesMut {
    let mut bytes = BytesMut::new();
    codec::encode(value, &mut bytes).unwrap();
    bytes
}

#[test]
fn the_handshake_has_the_bytes_of_wire_version_one() {
    let greeting = Greeting::Member { hello: hello("a", 7, 1), attempt: 2 };
    let golden = b"\x00\x01a\x07\x03h:1\x01g\x01\xac\x02\x03\x01\x09\x02\x01a\x01b\x02";
    assert_eq!(encoded(&greeting), golden[..]);
    assert_eq!(encoded(&Greeting::Operator(Request::Remove(name("c")))), b"\x01\x01\x01c"[..]);
    assert_eq!(encoded(&Verdict::Refused("no".into())), b"\x02\x02no"[..]);
}

#[test]
fn the_largest_greeting_fits_its_frame() {
    let longest = name(&"n".repeat(Name::MAX_BYTES));
    let founders = vec![longest; ordercast_protocol::MAX_MEMBERS];
    let greeting = Greeting::Member { hello: Hello { founders, ..hello("a", 7, 1) }, attempt: 2 };
    assert!(encoded(&greeting).len() + 512 < limits::GREETING_BYTES);
}

#[tokio::test]
async fn keyed_frames_of_every_size_arrive_whole() {
    let keys = Keyring::parse(&"a".repeat(64)).unwrap();
    let (mut near, mut far) = socket_pair().await;
    let ends = tokio::try_join!(
        Cipher::initiate(&mut near, &keys, b""),
        Cipher::respond(&mut far, &keys, b"")
    );
    let (sealer, opener) = ends.unwrap();
    let (mut near, mut far) = (
        Connection::new(near, Wire::NEWEST, Some(sealer)),
        Connection::new(far, Wire::NEWEST, Some(opener)),
    );
    // A refused frame must not use up a nonce.
    assert!(near.queue(&"x".repeat(limits::FRAME_BYTES)).is_err());
    for length in [0, 1, 70_000, limits::FRAME_BYTES - 3] {
        let text = "x".repeat(length);
        let passed = tokio::try_join!(near.write(&text), far.read::<String>(limits::FRAME_BYTES));
        assert!(passed.unwrap().1 == text, "{length} bytes");
    }
}

#[tokio::test]
async fn of_two_crossing_dials_the_first_names_stays_until_it_is_old() {
    let (mut peers, now, me) = (no_peers(), Instant::now(), name("a"));
    let b = hello("b", 1, 1);
    let dialled = Some(b.address.clone());
    for (after, dialled, expected) in [
        (Duration::ZERO, None, Installed::Linked),
        (Duration::ZERO, dialled, Installed::Linked),
        (Duration::ZERO, None, Installed::Outranked),
        (Timeouts::default().suspect, None, Installed::Linked),
    ] {
        assert_eq!(
            peers.install(now + after, &me, candidate(b.clone(), 1).await, dialled),
            expected
        );
    }
}

#[tokio::test]
async fn a_name_is_free_once_its_process_is_silent_or_refuses_a_redial() {
    let (mut peers, now, me) = (no_peers(), Instant::now(), name("a"));
    let (b, twin) = (hello("b", 1, 1), hello("b", 2, 2));
    peers.install(now, &me, candidate(b.clone(), 1).await, None);
    assert_eq!(peers.vacated(now, &b.address, None).count(), 0, "its link works");

    let later = now + Timeouts::default().suspect;
    assert!(matches!(peers.has_room_for(later, &twin), Err(Refusal::Duplicate(_))));
    assert!(peers.has_room_for(now + Timeouts::default().takeover, &twin).is_ok());
    assert_eq!(peers.vacated(later, &twin.address, None).count(), 0, "it never was there");
    assert_eq!(peers.vacated(later, &b.address, Some(b.process)).count(), 0, "it answered");
    assert_eq!(peers.vacated(later, &b.address, None).collect::<Vec<_>>(), [name("b")]);
    assert!(peers.has_room_for(later, &twin).is_ok());
    assert_eq!(peers.install(later, &me, candidate(twin, 1).await, None), Installed::TookOver);
}

#[tokio::test]
async fn a_displaced_process_is_refused_even_while_its_successor_pauses() {
    let (mut peers, now, me) = (no_peers(), Instant::now(), name("a"));
    let (first, second) = (hello("b", 1, 1), hello("b", 2, 2));
    peers.install(now, &me, candidate(first.clone(), 1).await, None);
    peers.install(now, &me, candidate(second.clone(), 1).await, None);
    let later = now + Timeouts::default().takeover;
    assert!(matches!(peers.has_room_for(later, &first), Err(Refusal::Duplicate(_))));
    assert_eq!(peers.vacated(later, &second.address, None).count(), 1);
    assert!(peers.has_room_for(later, &first).is_ok(), "the successor is dead");
}

#[test]
fn a_status_has_the_bytes_of_wire_version_one_and_gains_readiness_in_two() {
    let golden = b"\x00\x01a\x01g\x03\x00\x01\x01b\x05\x06\x07\x08\x09\x00\x01\x01b\x04vote\
        \x01\x01b\x01\x02\x01\x03\x00\x01\x01w";
    let reply = || codec::decode::<ReplyFrame>(golden).unwrap().into_reply();
    let Reply::Status(status) = reply() else { panic!("not a status") };
    assert_eq!((status.buffered_bytes, status.peers[0].lag, &*status.warnings[0]), (8, 2, "w"));
    assert_eq!(encoded(&ReplyFrame::new(Wire::One, reply())), golden[..]);
    assert_eq!(encoded(&ReplyFrame::new(Wire::Two, reply())), [&[3], &golden[1..], &[0]].concat());
}

/// Stands for a layer's message, of which wire 1 knows only the even ones.
#[derive(Serialize)]
struct Number(u8);

impl Versioned for Number {
    fn for_wire_1(self) -> Option<Self> {
        self.0.is_multiple_of(2).then_some(self)
    }
}

#[tokio::test]
async fn a_peer_of_wire_version_one_is_sent_only_what_it_can_read() {
    let standing = b"\x05\0\0\0\x01\x01\x07\x01\x00";
    let two = [standing, &b"\x02\0\0\0\x00\x01\x02\0\0\0\x00\x02"[..]].concat();
    for (wire, expected) in [(Wire::One, &b"\x01\0\0\0\x02"[..]), (Wire::Two, &two)] {
        let (mut peers, now, (near, mut far)) = (no_peers(), Instant::now(), socket_pair().await);
        let connection = Connection::new(near, wire, None);
        let b = Candidate { connection, hello: hello("b", 1, 1), attempt: 1, standing: None };
        peers.install(now, &name("a"), b, None);
        peers.announce(Some(Standing::new(GroupId(7), true, None)));
        (1..=2).for_each(|number| peers.send(now, &name("b"), Number(number)));
        tokio::spawn(peers.into_connections().next().unwrap().close());
        let mut bytes = Vec::new();
        tokio::io::copy(&mut far, &mut bytes).await.unwrap();
        assert_eq!(bytes, expected);
    }
}

#[tokio::test]
async fn members_of_both_wire_versions_form_one_group_whichever_dials() {
    let keys = Keyring::parse(&"a".repeat(64)).unwrap();
    let scenario = async |order| {
        let mut members: Vec<(crate::Sender<u8>, _)> = Vec::new();
        for (name, wire) in [("a", Wire::One), ("b", Wire::Two), ("c", Wire::One)] {
            let mut config = Config::new(name, "127.0.0.1:0").order(order).keys(keys.clone());
            config.transport.newest_wire = wire;
            let via = members.last().map(|(sender, _)| sender.local_addr());
            let (sender, mut events) =
                via.into_iter().fold(config, Config::join).start().await.unwrap();
            let delivered = tokio::spawn(async move {
                loop {
                    match events.recv().await.unwrap().unwrap() {
                        Event::Deliver(_) => break events,
                        // Wire 1 has no way to say that a member has no state.
                        Event::SnapshotWanted(request) => request.provide("state"),
                        _ => {}
                    }
                }
            });
            sender.ready().await.unwrap();
            members.push((sender, delivered));
        }
        let old = Remote::new(members[0].0.local_addr().into(), Some(keys.clone()));
        assert!(old.retire().await.unwrap_err().to_string().contains("upgrade it first"));
        members[1].0.send(&1).await.unwrap();
        let mut kept = Vec::new();
        for (_, delivered) in &mut members {
            kept.push(delivered.await.unwrap());
        }
    };
    for order in [Order::Sequencer, Order::Consensus] {
        tokio::time::timeout(Duration::from_secs(90), scenario(order)).await.unwrap();
    }
}

#[tokio::test]
async fn a_resolver_that_hangs_is_asked_once_and_its_last_good_answer_is_used() {
    let (good, asked) = (SocketAddr::from(([127, 0, 0, 1], 1)), Arc::new(AtomicUsize::new(0)));
    let count = asked.clone();
    let resolver = Resolver::new(move |_| {
        let is_first = count.fetch_add(1, Relaxed) == 0;
        async move { if is_first { Ok(vec![good]) } else { std::future::pending().await } }
    });
    let (known, mut lookup) = ("known:1".parse().unwrap(), None);
    for _ in 0..3 {
        let found = resolver.resolve(&known, &mut lookup, Duration::from_secs(3600)).await;
        assert_eq!(found.unwrap(), [good]);
    }
    assert_eq!(asked.load(Relaxed), 2);
    let unknown =
        resolver.resolve(&"new:1".parse().unwrap(), &mut None, limits::FRESH_ANSWER).await;
    assert!(unknown.unwrap_err().to_string().contains("the resolver does not answer"));
}
