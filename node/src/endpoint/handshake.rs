//! The steps from a TCP connection to a link: preamble, key, greeting, verdict.
//!
//! They run as tasks, so that a slow or silent other end costs the driver nothing.

use std::{io, time::Duration};

use ordercast_protocol::standing::Standing;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{
    Hello, Refusal, Reply, Request, Settings,
    cipher::Cipher,
    connection::Connection,
    greeting::{Greeting, Verdict},
    invalid, limits,
    route::Route,
    wire::{ReplyFrame, Wire},
};
use crate::{Address, Keyring};

const MAGIC: &[u8; 9] = b"ordercast";

/// How far a connection has come.
pub(super) enum Progress {
    /// It waits for this side's verdict.
    Greeted(Candidate),
    /// The outcome of both verdicts.
    Judged(Candidate, Result<(), Refusal>),
    /// An operator waits for a reply.
    Asked(Connection, Request),
    Answered,
    /// It ended before the other end had said who it is.
    Failed(Refusal),
}

pub(super) struct Candidate {
    pub(super) connection: Connection,
    pub(super) hello: Hello,
    /// The dialler's number for this connection.
    pub(super) attempt: u64,
    /// What came with the other end's verdict.
    pub(super) standing: Option<Standing>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Dialler,
    Acceptor,
}

/// A member of wire 1 logs each dial in another version. So that version is kept for as long as the
/// same process answers.
pub(super) async fn dial(
    route: &mut Route,
    settings: &Settings,
    me: Hello,
    attempt: u64,
) -> Progress {
    let greeting = Greeting::Member { hello: me, attempt };
    let greet = async |route: &mut Route, newest| {
        let mut connection = open(route, settings, newest).await?;
        in_time(settings.timeouts.handshake, async {
            connection.write(&greeting).await?;
            let hello = connection.read(limits::GREETING_BYTES).await?;
            Ok(Candidate { connection, hello, attempt, standing: None })
        })
        .await
    };
    if let Some(process) = route.speaker_of_wire_1 {
        match greet(route, Wire::One).await {
            Ok(candidate) if candidate.hello.process != process => route.speaker_of_wire_1 = None,
            outcome => return outcome.map_or_else(Progress::Failed, Progress::Greeted),
        }
    }
    greet(route, settings.newest_wire).await.map_or_else(Progress::Failed, |candidate| {
        let is_old = candidate.connection.wire < settings.newest_wire;
        route.speaker_of_wire_1 = is_old.then_some(candidate.hello.process);
        Progress::Greeted(candidate)
    })
}

pub(super) async fn accept(stream: TcpStream, settings: Settings, me: Hello) -> Progress {
    let greet = in_time(settings.timeouts.handshake, async {
        let keys = settings.keys.as_ref();
        let mut connection = secure(stream, keys, Role::Acceptor, settings.newest_wire).await?;
        match connection.read(limits::GREETING_BYTES).await? {
            Greeting::Operator(request) if request.exists_in(connection.wire) => {
                Ok(Progress::Asked(connection, request))
            }
            Greeting::Operator(_) => Err(invalid("its wire version has no such request").into()),
            Greeting::Member { hello, attempt } => {
                connection.write(&me).await?;
                Ok(Progress::Greeted(Candidate { connection, hello, attempt, standing: None }))
            }
        }
    });
    greet.await.unwrap_or_else(Progress::Failed)
}

/// Exchanges verdicts, also after a refusal, so that both sides can say why there is no link. In
/// wire 2 the standings go with them, so that groups that do not link still learn of each other.
pub(super) async fn conclude(
    mut candidate: Candidate,
    (ours, standing): (Result<(), Refusal>, Option<Standing>),
    patience: Duration,
) -> Progress {
    let (connection, verdict) = (&mut candidate.connection, Verdict::of(&ours));
    let theirs = in_time(patience, async {
        let theirs: Verdict;
        if connection.wire == Wire::One {
            connection.write(&verdict).await?;
            theirs = connection.read(limits::GREETING_BYTES).await?;
        } else {
            connection.write(&(verdict, standing)).await?;
            (theirs, candidate.standing) = connection.read(limits::GREETING_BYTES).await?;
        }
        theirs.into_decision()
    });
    let theirs = theirs.await;
    Progress::Judged(candidate, ours.and(theirs))
}

pub(super) async fn answer(
    mut connection: Connection,
    reply: Reply,
    patience: Duration,
) -> Progress {
    let frame = ReplyFrame::new(connection.wire, reply);
    let written = in_time(patience, async { Ok(connection.write(&frame).await?) }).await;
    written.map_or_else(Progress::Failed, |()| Progress::Answered)
}

/// Puts an operator's request to the member at `to`.
pub(crate) async fn ask(
    to: &Address,
    settings: &Settings,
    request: Request,
) -> Result<Reply, Refusal> {
    let mut route = Route::new(to.clone(), settings.resolver.clone());
    let mut connection = open(&mut route, settings, settings.newest_wire).await?;
    if !request.exists_in(connection.wire) {
        return Err(Refusal::TooOld);
    }
    in_time(settings.timeouts.handshake, async {
        connection.write(&Greeting::Operator(request)).await?;
        Ok(connection.read::<ReplyFrame>(limits::FRAME_BYTES).await?.into_reply())
    })
    .await
}

async fn in_time<T>(
    patience: Duration,
    steps: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "it is connected, but does not answer");
    timeout(patience, steps).await.map_err(late)?
}

/// An acceptor that does not know `wire` answers with its own version and closes, so this then
/// connects again in that version.
async fn open(
    route: &mut Route,
    settings: &Settings,
    mut wire: Wire,
) -> Result<Connection, Refusal> {
    loop {
        let stream = route.connect(settings.timeouts.connect).await?;
        let steps = secure(stream, settings.keys.as_ref(), Role::Dialler, wire);
        match in_time(settings.timeouts.handshake, steps).await {
            Err(Refusal::Version(version)) => {
                let older = Wire::from_byte(version).filter(|theirs| *theirs < wire);
                wire = older.ok_or(Refusal::Version(version))?;
            }
            outcome => return outcome,
        }
    }
}

/// A dialler speaks `wire`. An acceptor speaks the dialler's version, if that is no newer.
async fn secure(
    mut stream: TcpStream,
    keys: Option<&Keyring>,
    role: Role,
    mut wire: Wire,
) -> Result<Connection, Refusal> {
    stream.set_nodelay(true)?;
    if role == Role::Dialler {
        stream.write_all(&preamble(wire, keys.is_some())).await?;
    }
    let [version, keyed] = read_preamble(&mut stream).await?;
    if role == Role::Acceptor {
        wire = Wire::from_byte(version).map_or(wire, |theirs| theirs.min(wire));
        stream.write_all(&preamble(wire, keys.is_some())).await?;
    }
    let prologue = preamble(wire, true);
    let cipher = match (keys, keyed != 0, role) {
        _ if version != wire as u8 => return Err(Refusal::Version(version)),
        (None, false, _) => None,
        (None, true, _) => return Err(Refusal::KeyMissingHere),
        (Some(_), false, _) => return Err(Refusal::KeyMissingThere),
        (Some(keys), true, Role::Dialler) => {
            Some(Cipher::initiate(&mut stream, keys, &prologue).await?)
        }
        (Some(keys), true, Role::Acceptor) => {
            Some(Cipher::respond(&mut stream, keys, &prologue).await?)
        }
    };
    Ok(Connection::new(stream, wire, cipher))
}

pub(super) fn preamble(wire: Wire, keyed: bool) -> Vec<u8> {
    [&MAGIC[..], &[wire as u8, keyed.into()]].concat()
}

/// Gives the version and the key flag. A stranger is known by its first wrong byte.
async fn read_preamble(stream: &mut TcpStream) -> Result<[u8; 2], Refusal> {
    let (mut preamble, mut length) = ([0; MAGIC.len() + 2], 0);
    while length < preamble.len() {
        match stream.read(&mut preamble[length..]).await? {
            0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            read => length += read,
        }
        if !MAGIC.starts_with(&preamble[..length.min(MAGIC.len())]) {
            return Err(Refusal::Stranger);
        }
    }
    let [.., version, keyed] = preamble;
    Ok([version, keyed])
}
