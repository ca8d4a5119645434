use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::net::{TcpListener, TcpStream};

use super::{
    cipher::Cipher,
    greeting::{Greeting, Verdict},
    *,
};
use crate::{Order, codec};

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
    Candidate { connection: Connection::new(socket_pair().await.0, None), hello, attempt }
}

fn no_peers() -> Peers {
    Peers::new(Traffic::register(&name("g"), &name("a")))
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
    let (mut near, mut far) =
        (Connection::new(near, Some(sealer)), Connection::new(far, Some(opener)));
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
        (limits::SUSPECT, None, Installed::Linked),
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

    let later = now + limits::SUSPECT;
    assert!(matches!(peers.has_room_for(later, &twin), Err(Refusal::Duplicate(_))));
    assert!(peers.has_room_for(now + limits::TAKEOVER, &twin).is_ok());
    assert_eq!(peers.vacated(later, &twin.address, None).count(), 0, "it never was there");
    assert_eq!(peers.vacated(later, &b.address, Some(b.process)).count(), 0, "it answered");
    assert_eq!(peers.vacated(later, &b.address, None).collect::<Vec<_>>(), [name("b")]);
    assert!(peers.has_room_for(later, &twin).is_ok());
    assert_eq!(peers.install(later, &me, candidate(twin, 1).await, None), Installed::TookOver);
}
