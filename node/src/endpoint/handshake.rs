//! The steps from a TCP connection to a link: opening, greeting, verdict.
//!
//! They run as tasks, so that a slow or silent other end costs the groups nothing.

use std::{io, net::IpAddr, time::Duration};

use bytes::Bytes;
use ordercast_protocol::Name;
use tokio::{net::TcpStream, time::timeout};

use super::{
    connection::Connection,
    dial::Route,
    hello::Verdict,
    limits,
    refusal::Refusal,
    secure::{self, Credentials, Means},
    settings::Settings,
    transfer::Download,
    wire::{Answer, Greeting, Introduction, Query, Wire},
};
use crate::Address;

/// How far a connection has come.
pub(super) enum Progress {
    /// It waits for this side's verdict.
    Greeted(Candidate),
    /// The outcome of both verdicts.
    Judged(Candidate, Result<(), Refusal>),
    /// An operator waits for an answer.
    Asked(Connection, Query),
    Answered,
    /// It ended before the other end had said who it is.
    Failed(Refusal),
}

pub(super) struct Candidate {
    pub(super) connection: Connection,
    /// What the other end said, with the dialler's number for this connection.
    pub(super) other: Introduction,
}

/// A member of wire 1 logs each dial in another version. So that version is kept for as long as the
/// same process answers.
pub(super) async fn dial(route: &mut Route, settings: &Settings, me: Introduction) -> Progress {
    let (attempt, greeting) = (me.attempt, Greeting::Member(me));
    let greet = async |route: &mut Route, newest| {
        let mut connection = open(route, settings, newest).await?;
        in_time(settings.timeouts.handshake, async {
            let wire = connection.wire;
            connection.write(|to| wire.write_greeting(&greeting, to)).await?;
            let other = connection.read(limits::GREETING_BYTES, |it| wire.read_welcome(it)).await?;
            Ok(Candidate { connection, other: Introduction { attempt, ..other } })
        })
        .await
    };
    if let Some((process, _)) = route.speaker_of_wire_1 {
        match greet(route, Wire::One).await {
            Ok(found) if found.other.hello.process == process => return Progress::Greeted(found),
            Err(down @ Refusal::Io(_)) => return Progress::Failed(down),
            _ => route.speaker_of_wire_1 = None,
        }
    }
    greet(route, settings.newest_wire).await.map_or_else(Progress::Failed, |candidate| {
        let Introduction { hello, sole_group, .. } = &candidate.other;
        route.speaker_of_wire_1 = sole_group.as_ref().map(|it| (hello.process, it.group.clone()));
        Progress::Greeted(candidate)
    })
}

pub(super) async fn accept(socket: TcpStream, host: IpAddr, settings: Settings) -> Progress {
    let greet = in_time(settings.timeouts.handshake, async {
        socket.set_nodelay(true)?;
        let secured = secure::accept(socket, &settings.credentials, settings.newest_wire).await?;
        let (wire, mut connection) = (secured.wire, Connection::new(secured, host));
        Ok(match connection.read(limits::GREETING_BYTES, |it| wire.read_greeting(it)).await? {
            Greeting::Operator(query) => Progress::Asked(connection, query),
            Greeting::Member(other) => Progress::Greeted(Candidate { connection, other }),
        })
    });
    greet.await.unwrap_or_else(Progress::Failed)
}

/// Exchanges verdicts, also after a refusal, so that both sides can say why there is no link. An
/// acceptor first gives its `welcome`.
pub(super) async fn conclude(
    mut candidate: Candidate,
    welcome: Option<Introduction>,
    ours: Result<(), Refusal>,
    patience: Duration,
) -> Progress {
    let (connection, verdict) = (&mut candidate.connection, Verdict::of(&ours));
    let theirs = in_time(patience, async {
        let wire = connection.wire;
        if let Some(me) = welcome {
            connection.queue(|to| wire.write_welcome(&me, to))?;
        }
        connection.write(|to| wire.write_verdict(&verdict, to)).await?;
        connection.read(limits::GREETING_BYTES, |it| wire.read_verdict(it)).await?.decision()
    });
    let theirs = theirs.await;
    Progress::Judged(candidate, ours.and(theirs))
}

pub(super) async fn answer(mut to: Connection, answer: Answer, patience: Duration) -> Progress {
    let wire = to.wire;
    let write = async { Ok(to.write(|to| wire.write_answer(&answer, to)).await?) };
    in_time(patience, write).await.map_or_else(Progress::Failed, |()| Progress::Answered)
}

/// Puts an operator's request to a group at `to`. `request` encodes it for the version that is spoken.
/// The group may take `delay` to answer, and some answers are followed by data.
pub(crate) async fn ask(
    to: &Address,
    settings: &Settings,
    (group, delay): (Option<Name>, Duration),
    request: impl FnOnce(Wire) -> Result<Bytes, Refusal>,
) -> Result<(Wire, Answer, Download), Refusal> {
    let mut route = Route::new(to.clone(), settings.resolver.clone());
    let mut connection = open(&mut route, settings, settings.newest_wire).await?;
    let wire = connection.wire;
    let greeting = Greeting::Operator(Query { group, request: request(wire)? });
    in_time(settings.timeouts.handshake + delay, async {
        connection.write(|to| wire.write_greeting(&greeting, to)).await?;
        let answer = connection.read(limits::FRAME_BYTES, |it| wire.read_answer(it)).await?;
        Ok((wire, answer, Download::new(connection)))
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

/// An acceptor that lacks `wire`, or TLS, says so and closes. This then connects again with the
/// older version, or with the key. Version 0.1.0 hangs up on TLS without a word.
async fn open(
    route: &mut Route,
    settings: &Settings,
    mut wire: Wire,
) -> Result<Connection, Refusal> {
    let Credentials { keys, tls } = &settings.credentials;
    let mut means = tls.as_ref().map_or(Means::Key(keys.as_ref()), Means::Tls);
    loop {
        let socket = route.connect(settings.timeouts.connect).await?;
        let host = socket.set_nodelay(true).and_then(|()| socket.peer_addr())?.ip();
        let may_use_key = keys.is_some() && matches!(means, Means::Tls(_));
        match in_time(settings.timeouts.handshake, secure::dial(socket, means, wire)).await {
            Err(Refusal::Version(version)) => {
                let older = Wire::from_byte(version).filter(|theirs| *theirs < wire);
                wire = older.ok_or(Refusal::Version(version))?;
            }
            Err(Refusal::CertificateMissingThere) if may_use_key => {
                means = Means::Key(keys.as_ref())
            }
            Err(refusal) if refusal.is_hang_up() && may_use_key => {
                means = Means::Key(keys.as_ref())
            }
            outcome => return outcome.map(|secured| Connection::new(secured, host)),
        }
    }
}
