//! Lets the fuzz targets play the other end of a connection, over loopback. Only the handshake and
//! the framing run, so no address in the input is ever dialled.

use std::{future::poll_fn, io, task::Poll, time::Instant};

use bytes::BytesMut;
use ordercast_protocol::{GroupId, standing::Standing};
use ordercast_replica::driver::Support;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
};

use super::{
    Inbound,
    dial::Route,
    handshake::{self, Candidate, Progress},
    hello::{ChannelId, Hello, Offer, Plane, ProcessId, ReplicaTerms, Terms, Verdict},
    link::{Link, Rank},
    secure::{Cipher, Credentials},
    settings::Settings,
    wire::{
        Answer, Demand, Greeting, Introduction, Preamble, Wire, one,
        two::{self, Control},
    },
};
use crate::{Address, Keyring, codec};

const CHANNEL: ChannelId = ChannelId(1);

/// The part that the code under test plays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// A member that was dialled.
    Acceptor,
    /// A member that dials.
    Dialler,
    /// An operator who asks for a status.
    Operator,
}

/// What the other end says.
#[expect(missing_debug_implementations)]
pub struct Script<'a> {
    /// Whether both ends speak only wire version 1.
    pub old: bool,
    /// Its first bytes.
    pub preamble: Vec<u8>,
    /// The content of the frames that follow them, or follow the key exchange.
    pub frames: Vec<Vec<u8>>,
    /// Whether it can seal them.
    pub holds_key: bool,
    /// May alter the frames as they go on the wire.
    pub alter: &'a mut dyn FnMut(&mut Vec<u8>),
}

/// The preamble of a correct peer.
pub fn preamble(old: bool, keyed: bool) -> Vec<u8> {
    Preamble::new(version(old), if keyed { Demand::Key } else { Demand::Nothing }).to_bytes()
}

fn version(old: bool) -> Wire {
    if old { Wire::One } else { Wire::Two }
}

/// The frames, without their lengths, that a correct peer would send to `part`.
pub fn frames(old: bool, part: Part) -> Vec<Vec<u8>> {
    fn bytes(write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Vec<u8> {
        let mut bytes = BytesMut::new();
        write(&mut bytes).unwrap();
        bytes.into()
    }
    let (wire, other) = (version(old), introduction("b"));
    let first = bytes(|to| match part {
        Part::Acceptor => wire.write_greeting(&Greeting::Member(other), to),
        Part::Dialler => wire.write_welcome(&other, to),
        Part::Operator => wire.write_answer(&Answer::Reply("reply".into()), to),
    });
    let mut frames = vec![first, bytes(|to| wire.write_verdict(&Verdict::Welcome, to))];
    if old {
        frames.push(bytes(|to| one::write(&"hi", to)));
        return frames;
    }
    let standing = Some(Standing::new(GroupId(1), true, None));
    let answer = Some((CHANNEL, Verdict::Welcome));
    let controls = [
        Control::Offer(Box::new(Offer { channel: CHANNEL, terms: terms(), standing, answer })),
        Control::Listed,
        Control::Sightings(vec![("c".parse().unwrap(), ([127, 0, 0, 1], 1).into())]),
        Control::Mark(1),
        Control::Close("h".parse().unwrap()),
    ];
    frames.extend(controls.map(|control| bytes(|to| control.write(to))));
    for plane in [Plane::Group, Plane::Direct] {
        frames.push(bytes(|to| one::write(&two::addressed((CHANNEL, plane), &"hi"), to)));
    }
    frames
}

/// Plays `script` against `part`, and returns how many messages came through a finished link.
pub fn converse(part: Part, keys: Option<Keyring>, script: Script<'_>) -> usize {
    thread_local! {
        static LOOPBACK: (Runtime, TcpListener) = {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            (runtime, listener)
        };
    }
    LOOPBACK.with(|(runtime, listener)| {
        let newest_wire = version(script.old);
        let credentials = Credentials { keys: keys.clone(), tls: None };
        let settings = Settings { credentials, newest_wire, ..Settings::default() };
        let other_end = async {
            speak(part, keys, listener, script).await;
            if part == Part::Acceptor {
                return std::future::pending().await;
            }
            // A dialler that was told an older version comes again, and is not answered.
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                stream.set_zero_linger().unwrap();
            }
        };
        runtime.block_on(async {
            tokio::select! {
                count = listen(part, settings, listener) => count,
                count = other_end => count,
            }
        })
    })
}

fn terms() -> Terms {
    Terms {
        group: "g".parse().unwrap(),
        group_id: Some(GroupId(1)),
        order: "vote".into(),
        safe: false,
        max_message_bytes: 1,
        founders: vec!["a".parse().unwrap(), "b".parse().unwrap()],
        replica: Some(ReplicaTerms {
            support: Support::of_state_machine(),
            group_version: Some(0),
        }),
    }
}

fn introduction(name: &str) -> Introduction {
    let (name, address) = (name.parse().unwrap(), "127.0.0.1:1".parse().unwrap());
    let hello = Hello { name, process: ProcessId(1), address };
    Introduction { hello, attempt: 1, echoes: true, sole_group: Some(terms()) }
}

async fn listen(part: Part, settings: Settings, listener: &TcpListener) -> usize {
    let (me, to) = (introduction("a"), Address::from(listener.local_addr().unwrap()));
    let patience = settings.timeouts.handshake;
    let mut progress = match part {
        Part::Acceptor => {
            let (socket, from) = listener.accept().await.unwrap();
            handshake::accept(socket, from.ip(), settings).await
        }
        Part::Dialler => {
            let mut route = Route::new(to, settings.resolver.clone());
            handshake::dial(&mut route, &settings, me.clone()).await
        }
        Part::Operator => {
            _ = handshake::ask(&to, &settings, Default::default(), |_| Ok("request".into())).await;
            return 0;
        }
    };
    loop {
        progress = match progress {
            Progress::Greeted(candidate) => {
                let theirs = candidate.other.sole_group.as_ref();
                let ours = theirs.map_or(Ok(()), |theirs| terms().matches(theirs, false));
                let welcome = (part == Part::Acceptor).then(|| me.clone());
                handshake::conclude(candidate, welcome, ours, patience).await
            }
            Progress::Asked(connection, query) => {
                handshake::answer(connection, Answer::Reply(query.request), patience).await
            }
            Progress::Judged(candidate, Ok(())) => return count_messages(candidate).await,
            Progress::Judged(..) | Progress::Answered | Progress::Failed(..) => return 0,
        }
    }
}

async fn count_messages(Candidate { connection, other }: Candidate) -> usize {
    let (now, rank) = (Instant::now(), Rank { dialled_by_first_name: true, attempt: 1 });
    let (mut link, mut count) = (Link::new(now, connection, rank, other.echoes), 0);
    link.sole_channel = other.sole_group.map(|_| CHANNEL);
    link.lanes.open(CHANNEL, CHANNEL);
    let mut read = |cx: &mut std::task::Context<'_>| -> io::Result<()> {
        let mut more = true;
        loop {
            let mut take = |_, Inbound { bytes: message, .. }: Inbound<'_>| {
                _ = codec::decode::<String>(message);
                count += 1;
            };
            while let Some(control) = link.next_control(now, &mut take)? {
                if let Control::Offer(offer) = control {
                    _ = terms().matches(&offer.terms, false).map_err(|it| it.to_string());
                    link.note_offer(*offer);
                }
            }
            if !more {
                return Ok(());
            }
            let filled = link.connection.fill(cx)?;
            more = filled.more || filled.bytes > 0;
        }
    };
    poll_fn(|cx| if read(cx).is_ok() { Poll::Pending } else { Poll::Ready(()) }).await;
    count
}

async fn speak(
    part: Part,
    keys: Option<Keyring>,
    listener: &TcpListener,
    Script { old, preamble: first, frames, holds_key, alter }: Script<'_>,
) -> Option<()> {
    let mut stream = match part {
        Part::Acceptor => TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(),
        Part::Dialler | Part::Operator => listener.accept().await.unwrap().0,
    };
    // Ending in a reset leaves no port waiting, so a long run cannot use them all up.
    stream.set_zero_linger().and(stream.set_nodelay(true)).unwrap();
    let correct = preamble(old, true);
    stream.write_all(&first).await.ok()?;
    let mut cipher = None;
    if let Some(keys) = keys.filter(|_| holds_key && first == correct) {
        stream.read_exact(&mut correct.clone()).await.ok()?;
        let agreed = match part {
            Part::Acceptor => Cipher::initiate(&mut stream, &keys, &correct).await,
            Part::Dialler | Part::Operator => Cipher::respond(&mut stream, &keys, &correct).await,
        };
        cipher = Some(agreed.unwrap());
    }
    let mut bytes = Vec::new();
    for mut frame in frames {
        let tag = cipher.as_mut().map(|cipher| cipher.seal(&mut frame));
        bytes.extend((frame.len() as u32).to_le_bytes().into_iter().chain(frame));
        bytes.extend(tag.iter().flat_map(AsRef::<[u8]>::as_ref));
    }
    alter(&mut bytes);
    stream.write_all(&bytes).await.ok()?;
    for _ in 0..4 {
        tokio::task::yield_now().await;
    }
    Some(())
}
