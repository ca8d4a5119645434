//! Links and names, on connections that lead nowhere and a clock that the test moves.

use std::time::{Duration, Instant};

use ordercast_protocol::{GroupId, Name, Versioned, standing::Standing};
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};

use super::{
    channel::{Channel, News},
    connection::Connection,
    hello::{ChannelId, Hello, Offer, ProcessId, Terms, Verdict},
    limits::{self, Timeouts},
    link::{Link, Rank},
    metrics::Traffic,
    peers::Peers,
    secure::{Cipher, Secured},
    wire::{Wire, one, two::Control},
};
use crate::Keyring;

const OURS: ChannelId = ChannelId(1);

pub(super) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub(super) fn hello(member: &str, process: u64, port: u16) -> Hello {
    let address = format!("h:{port}").parse().unwrap();
    Hello { name: name(member), process: ProcessId(process), address }
}

pub(super) fn terms() -> Terms {
    Terms {
        group: name("g"),
        group_id: Some(GroupId(300)),
        order: "vote".into(),
        safe: true,
        max_message_bytes: 9,
        founders: vec![name("a"), name("b")],
        replica: None,
    }
}

async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (near, listener.accept().await.unwrap().0)
}

fn connection(socket: TcpStream, wire: Wire, cipher: Option<Cipher>) -> Connection {
    Connection::new(Secured::plain(socket, wire, cipher), [127, 0, 0, 1].into())
}

async fn link(now: Instant, dialled_by_first_name: bool) -> Link {
    let rank = Rank { dialled_by_first_name, attempt: 1 };
    Link::new(now, connection(socket_pair().await.0, Wire::NEWEST, None), rank, true)
}

/// The group `g` of member `a`.
struct Member {
    peers: Peers,
    channel: Channel,
}

impl Member {
    fn new() -> Self {
        let standing = Some(Standing::new(GroupId(300), true, None));
        let channel = Channel::new(OURS, &name("a"), (terms(), standing), Timeouts::default());
        Self { peers: Peers::new(Traffic::register(None, &name("a"))), channel }
    }

    /// Links with a peer that welcomes this member on its channel `theirs`, and gives the news.
    async fn meet(&mut self, now: Instant, peer: &Hello, theirs: u64) -> Vec<News> {
        let (mut link, answer) = (link(now, true).await, Some((OURS, Verdict::Welcome)));
        self.channel.introduce(peer.process, &mut link);
        link.note_offer(Offer {
            channel: ChannelId(theirs),
            terms: terms(),
            standing: None,
            answer,
        });
        link.is_listed = true;
        assert!(self.peers.install((peer.clone(), link), None, Duration::ZERO));
        self.channel.meet(now, &mut self.peers, peer.process);
        self.channel.news.drain(..).collect()
    }

    fn vacated(&mut self, now: Instant, at: &Hello, found: Option<ProcessId>) -> Vec<Hello> {
        self.peers.vacated(now, (&at.address, found), Timeouts::default().suspect)
    }
}

fn joined() -> Vec<News> {
    vec![News::Connected(name("b"))]
}

fn took_over() -> Vec<News> {
    vec![News::Gone(name("b")), News::Connected(name("b"))]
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
    let mut near = connection(near, Wire::NEWEST, Some(sealer));
    let mut far = connection(far, Wire::NEWEST, Some(opener));
    // A refused frame must not use up a nonce.
    assert!(near.queue(|to| one::write(&"x".repeat(limits::FRAME_BYTES), to)).is_err());
    for length in [0, 1, 70_000, limits::FRAME_BYTES - 3] {
        let text = "x".repeat(length);
        let passed = tokio::try_join!(
            near.write(|to| one::write(&text, to)),
            far.read(limits::FRAME_BYTES, one::read::<String>)
        );
        assert!(passed.unwrap().1 == text, "{length} bytes");
    }
}

#[tokio::test]
async fn of_two_crossing_dials_the_first_names_stays_until_it_is_old() {
    let (mut peers, now, suspect) = (Member::new().peers, Instant::now(), Duration::from_secs(1));
    for (after, by_first_name, is_installed) in [
        (Duration::ZERO, false, true),
        (Duration::ZERO, true, true),
        (Duration::ZERO, false, false),
        (suspect, false, true),
    ] {
        let new = (hello("b", 1, 1), link(now + after, by_first_name).await);
        assert_eq!(peers.install(new, None, suspect), is_installed);
    }
}

#[tokio::test]
async fn a_name_is_free_once_its_process_is_silent_or_refuses_a_redial() {
    let (mut a, now, times) = (Member::new(), Instant::now(), Timeouts::default());
    let (b, twin, later) = (hello("b", 1, 1), hello("b", 2, 2), now + times.suspect);
    assert_eq!(a.meet(now, &b, 1).await, joined());
    assert_eq!(a.vacated(now, &b, None), [], "its link works");
    assert_eq!(a.meet(later, &twin, 1).await, []);
    assert!(a.channel.judge(now + times.takeover, &a.peers, (&twin, OURS, &terms())).is_ok());
    assert_eq!(a.vacated(later, &b, Some(b.process)), [], "it answered");
    assert_eq!(a.vacated(later, &b, None), [b]);
    a.channel.review_all(later, &mut a.peers);
    assert_eq!(a.channel.news, took_over(), "the twin need not ask again");
}

#[tokio::test]
async fn a_displaced_process_is_refused_even_while_its_successor_pauses() {
    let (mut a, now, takeover) = (Member::new(), Instant::now(), Timeouts::default().takeover);
    let (first, second) = (hello("b", 1, 1), hello("b", 2, 2));
    assert_eq!(a.meet(now, &first, 1).await, joined());
    assert_eq!(a.meet(now + takeover, &second, 1).await, took_over());
    let later = now + 2 * takeover;
    assert_eq!(a.meet(later, &first, 1).await, []);
    assert_eq!(a.vacated(later, &second, None), [second]);
    assert_eq!(a.meet(later, &first, 1).await, took_over(), "the successor is dead");
}

#[tokio::test]
async fn a_group_that_stops_on_a_live_endpoint_counts_as_a_crashed_member() {
    let (mut a, now, b) = (Member::new(), Instant::now(), hello("b", 1, 1));
    assert_eq!(a.meet(now, &b, 1).await, joined());
    assert_eq!(a.meet(now, &b, 1).await, joined(), "a new link to the same group is no crash");
    assert!(a.meet(now, &b, 2).await.ends_with(&took_over()), "it was opened again meanwhile");
    a.peers.link_mut(b.process).unwrap().offers.clear();
    a.channel.meet(now, &mut a.peers, b.process);
    assert_eq!(a.channel.news.drain(..).collect::<Vec<_>>(), [News::Gone(name("b"))]);
    assert_eq!(a.meet(now, &hello("b", 2, 2), 1).await, took_over(), "its name is free at once");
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
    let two = b"\x02\0\0\0\x03\xf6\x03\0\0\0\x00\x07\x01\x03\0\0\0\x00\x07\x02";
    for (wire, expected) in [(Wire::One, &b"\x01\0\0\0\x02"[..]), (Wire::Two, two)] {
        let (now, (near, mut far)) = (Instant::now(), socket_pair().await);
        let rank = Rank { dialled_by_first_name: true, attempt: 1 };
        let mut link = Link::new(now, connection(near, wire, None), rank, false);
        link.lanes.open(OURS, ChannelId(7));
        link.tell(Control::Listed);
        (1..=2).for_each(|number| {
            link.send(now, (OURS, super::Plane::Group), Number(number)).unwrap()
        });
        tokio::spawn(link.connection.close());
        let mut bytes = Vec::new();
        tokio::io::copy(&mut far, &mut bytes).await.unwrap();
        assert_eq!(bytes, expected);
    }
}
