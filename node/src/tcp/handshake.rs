//! The steps from a TCP connection to a link: preamble, key, greeting, verdict.
//!
//! They run as tasks, so that a slow or silent other end costs the driver nothing.

use std::{io, net::SocketAddr};

use ordercast_protocol::Name;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use super::{
    Hello, Refusal, Reply, Request,
    cipher::Cipher,
    connection::Connection,
    greeting::{Greeting, Verdict},
    limits,
};
use crate::{Address, Keyring};

const MAGIC: &[u8; 9] = b"ordercast";
pub(super) const WIRE_VERSION: u8 = 1;

/// How far a connection has come.
pub(super) enum Progress {
    /// It waits for this side's verdict.
    Greeted(Candidate),
    /// Both sides said yes.
    Agreed(Candidate),
    /// An operator waits for a reply.
    Asked(Connection, Request),
    Answered,
    /// The name is known if the other end came as far as its greeting.
    Failed(Option<Name>, Refusal),
}

pub(super) struct Candidate {
    pub(super) connection: Connection,
    pub(super) hello: Hello,
    /// The dialler's number for this connection.
    pub(super) attempt: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Dialler,
    Acceptor,
}

pub(super) async fn dial(to: Address, keys: Option<Keyring>, me: Hello, attempt: u64) -> Progress {
    let greet = async {
        let stream = connect(&to).await?;
        in_time(async {
            let mut connection = secure(stream, keys, Role::Dialler).await?;
            connection.write(&Greeting::Member { hello: me, attempt }).await?;
            let hello = connection.read(limits::GREETING_BYTES).await?;
            Ok(Progress::Greeted(Candidate { connection, hello, attempt }))
        })
        .await
    };
    greet.await.unwrap_or_else(|refusal| Progress::Failed(None, refusal))
}

pub(super) async fn accept(stream: TcpStream, keys: Option<Keyring>, me: Hello) -> Progress {
    let greet = in_time(async {
        let mut connection = secure(stream, keys, Role::Acceptor).await?;
        match connection.read(limits::GREETING_BYTES).await? {
            Greeting::Operator(request) => Ok(Progress::Asked(connection, request)),
            Greeting::Member { hello, attempt } => {
                connection.write(&me).await?;
                Ok(Progress::Greeted(Candidate { connection, hello, attempt }))
            }
        }
    });
    greet.await.unwrap_or_else(|refusal| Progress::Failed(None, refusal))
}

/// Exchanges verdicts, also after a refusal, so that both sides can say why there is no link.
pub(super) async fn conclude(mut candidate: Candidate, ours: Result<(), Refusal>) -> Progress {
    let theirs = in_time(async {
        candidate.connection.write(&Verdict::of(&ours)).await?;
        candidate.connection.read::<Verdict>(limits::GREETING_BYTES).await?.into_decision()
    });
    let theirs = theirs.await;
    match ours.and(theirs) {
        Ok(()) => Progress::Agreed(candidate),
        Err(refusal) => Progress::Failed(Some(candidate.hello.name), refusal),
    }
}

pub(super) async fn answer(mut connection: Connection, reply: Reply) -> Progress {
    let written = in_time(async { Ok(connection.write(&reply).await?) }).await;
    written.map_or_else(|refusal| Progress::Failed(None, refusal), |()| Progress::Answered)
}

/// Puts an operator's request to the member at `to`.
pub(crate) async fn ask(
    to: &Address,
    keys: Option<Keyring>,
    request: Request,
) -> Result<Reply, Refusal> {
    let stream = connect(to).await?;
    in_time(async {
        let mut connection = secure(stream, keys, Role::Dialler).await?;
        connection.write(&Greeting::Operator(request)).await?;
        Ok(connection.read(limits::FRAME_BYTES).await?)
    })
    .await
}

async fn in_time<T>(steps: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "it is connected, but does not answer");
    timeout(limits::HANDSHAKE, steps).await.map_err(late)?
}

/// Resolves the name afresh, and tries each of its addresses.
async fn connect(to: &Address) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no IP address");
    for address in to.resolve().await? {
        match timeout(limits::CONNECT, connect_to(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            // A refusal says more than that another address family is unreachable.
            _ if failure.kind() == io::ErrorKind::ConnectionRefused => {}
            Ok(Err(error)) => failure = error,
            Err(_) => failure = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(failure)
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // The system may pick, as source port, the port of a member on this host that is restarting.
    // This lets that member listen all the same.
    socket.set_reuseaddr(cfg!(unix))?;
    let stream = socket.connect(address).await?;
    if stream.local_addr()? == address {
        // It even picked the port being dialled, and TCP connected the socket to itself.
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

async fn secure(
    mut stream: TcpStream,
    keys: Option<Keyring>,
    role: Role,
) -> Result<Connection, Refusal> {
    stream.set_nodelay(true)?;
    let ours = [&MAGIC[..], &[WIRE_VERSION, keys.is_some().into()]].concat();
    if role == Role::Dialler {
        stream.write_all(&ours).await?;
    }
    let [version, keyed] = read_preamble(&mut stream).await?;
    if role == Role::Acceptor {
        stream.write_all(&ours).await?;
    }
    let cipher = match (keys, keyed != 0, role) {
        _ if version != WIRE_VERSION => return Err(Refusal::Version(version)),
        (None, false, _) => None,
        (None, true, _) => return Err(Refusal::KeyMissingHere),
        (Some(_), false, _) => return Err(Refusal::KeyMissingThere),
        (Some(keys), true, Role::Dialler) => {
            Some(Cipher::initiate(&mut stream, &keys, &ours).await?)
        }
        (Some(keys), true, Role::Acceptor) => {
            Some(Cipher::respond(&mut stream, &keys, &ours).await?)
        }
    };
    Ok(Connection::new(stream, cipher))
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
