//! Lets the fuzz targets play the other end of a connection, over loopback. Only the handshake and
//! the framing run, so no address in the input is ever dialled.

use std::{future::poll_fn, io, task::Poll};

use ordercast_protocol::{GroupId, standing::Standing};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
};

use super::{
    Hello, Reply, Request, Settings,
    cipher::Cipher,
    connection::Connection,
    greeting::{Greeting, Verdict},
    handshake::{self, Progress},
    limits,
    route::Route,
    wire::{self, Frame, ReplyFrame, Wire},
};
use crate::{Address, Keyring, Order, codec};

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
    handshake::preamble(version(old), keyed)
}

fn version(old: bool) -> Wire {
    if old { Wire::One } else { Wire::Two }
}

/// The frames, without their lengths, that a correct peer would send to `part`.
pub fn frames(old: bool, part: Part) -> Vec<Vec<u8>> {
    fn bytes(content: &impl serde::Serialize) -> Vec<u8> {
        postcard::to_allocvec(content).unwrap()
    }
    let (hello, standing) = (hello("b"), Some(Standing::new(GroupId(1), true, None)));
    let first = match part {
        Part::Acceptor => bytes(&Greeting::Member { hello, attempt: 1 }),
        Part::Dialler => bytes(&hello),
        Part::Operator => bytes(&ReplyFrame::Removing(true)),
    };
    if old {
        return vec![first, bytes(&Verdict::Welcome), bytes(&"hi")];
    }
    let verdict = bytes(&(Verdict::Welcome, standing));
    vec![first, verdict, bytes(&(wire::STANDING, standing)), bytes(&(wire::MESSAGE, "hi"))]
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
        let settings = Settings { keys: keys.clone(), newest_wire, ..Settings::default() };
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

fn hello(name: &str) -> Hello {
    Hello {
        name: name.parse().unwrap(),
        process: 1,
        address: "127.0.0.1:1".parse().unwrap(),
        group: "g".parse().unwrap(),
        group_id: Some(GroupId(1)),
        order: Order::Vote,
        safe: false,
        max_message_bytes: 1,
        founders: vec!["a".parse().unwrap(), "b".parse().unwrap()],
    }
}

async fn listen(part: Part, settings: Settings, listener: &TcpListener) -> usize {
    let (me, to) = (hello("a"), Address::from(listener.local_addr().unwrap()));
    let patience = settings.timeouts.handshake;
    let mut progress = match part {
        Part::Acceptor => {
            handshake::accept(listener.accept().await.unwrap().0, settings, me.clone()).await
        }
        Part::Dialler => {
            let mut route = Route::new(to, settings.resolver.clone());
            handshake::dial(&mut route, &settings, me.clone(), 1).await
        }
        Part::Operator => {
            if let Ok(Reply::Status(status)) = handshake::ask(&to, &settings, Request::Status).await
            {
                status.to_string();
            }
            return 0;
        }
    };
    loop {
        progress = match progress {
            Progress::Greeted(candidate) => {
                let ours = me.matches(&candidate.hello);
                handshake::conclude(candidate, (ours, None), patience).await
            }
            Progress::Asked(link, _) => {
                handshake::answer(link, Reply::Removing(false), patience).await
            }
            Progress::Judged(candidate, Ok(())) => return count_frames(candidate.connection).await,
            Progress::Judged(..) | Progress::Answered | Progress::Failed(..) => return 0,
        }
    }
}

async fn count_frames(mut link: Connection) -> usize {
    let mut count = 0;
    let mut read = |cx: &mut std::task::Context<'_>| -> io::Result<()> {
        let mut more = true;
        loop {
            let wire = link.wire;
            let is_message = |frame: &[u8]| {
                let Frame::Message(message) = Frame::parse(wire, frame)? else { return Ok(false) };
                _ = codec::decode::<String>(message);
                io::Result::Ok(true)
            };
            while let Some(counts) = link.next_frame(limits::FRAME_BYTES, is_message)? {
                count += usize::from(counts?);
            }
            if !more {
                return Ok(());
            }
            let filled = link.fill(cx)?;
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
