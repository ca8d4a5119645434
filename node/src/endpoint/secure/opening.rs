//! The first steps on a TCP connection: TLS or the key, and the preamble that settles the version.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsStream;

use super::{
    credentials::{Credentials, Proof},
    noise::Cipher,
    tls::{Chain, Material, Tls},
};
use crate::{
    Keyring,
    endpoint::{
        refusal::Refusal,
        wire::{Demand, Preamble, Wire},
    },
};

/// The first byte of a TLS handshake. A preamble starts with another.
const TLS_HANDSHAKE: u8 = 0x16;
/// `rustls` asks its socket for 4 KiB at a time.
const TLS_READ_BYTES: usize = 64 * 1024;
/// By default it also cuts each write into pieces of 64 KiB, each with a system call of its own.
const TLS_WRITE_BYTES: Option<usize> = Some(256 * 1024);
/// How long a refused caller has to read why.
const LAST_WORD: Duration = Duration::from_secs(1);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A connection that is ready for frames.
pub(crate) struct Secured {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) wire: Wire,
    pub(crate) cipher: Option<Cipher>,
    pub(crate) proof: Proof,
}

/// What a dialler shows.
#[derive(Clone, Copy)]
pub(crate) enum Means<'a> {
    Tls(&'a Tls),
    Key(Option<&'a Keyring>),
}

pub(crate) async fn dial(
    mut socket: TcpStream,
    means: Means<'_>,
    wire: Wire,
) -> Result<Secured, Refusal> {
    let keys = match means {
        Means::Tls(tls) => return dial_tls(socket, tls.material(), wire).await,
        Means::Key(keys) => keys,
    };
    let ours = Preamble::new(wire, if keys.is_some() { Demand::Key } else { Demand::Nothing });
    let theirs = ask(&mut socket, ours).await?;
    agree(ours, theirs)?;
    let key = match keys {
        Some(keys) => Some(Cipher::initiate(&mut socket, keys, &ours.to_bytes()).await?),
        None => None,
    };
    Ok(Secured::plain(socket, wire, key))
}

/// Speaks the dialler's version, if that is no newer than `newest`.
pub(crate) async fn accept(
    mut socket: TcpStream,
    Credentials { keys, tls }: &Credentials,
    newest: Wire,
) -> Result<Secured, Refusal> {
    let demand = match (keys, tls) {
        (Some(_), _) => Demand::Key,
        (None, Some(_)) => Demand::Tls,
        (None, None) => Demand::Nothing,
    };
    let mut first = [0];
    socket.peek(&mut first).await?;
    match (first, tls) {
        ([TLS_HANDSHAKE], Some(tls)) => return accept_tls(socket, tls.material(), newest).await,
        ([TLS_HANDSHAKE], None) => {
            socket.write_all(&Preamble::new(newest, demand).to_bytes()).await?;
            await_hang_up(socket).await;
            return Err(Refusal::CertificateMissingHere);
        }
        _ => {}
    }
    let (wire, ours) = answer(&mut socket, newest, demand).await?;
    let key = match keys {
        Some(keys) => Some(Cipher::respond(&mut socket, keys, &ours.to_bytes()).await?),
        None => None,
    };
    Ok(Secured::plain(socket, wire, key))
}

async fn dial_tls(socket: TcpStream, own: Arc<Material>, wire: Wire) -> Result<Secured, Refusal> {
    let server = ServerName::from(socket.peer_addr()?.ip());
    let socket = BufReader::with_capacity(TLS_READ_BYTES, socket);
    let connect =
        own.connector.connect_with(server, socket, |it| it.set_buffer_limit(TLS_WRITE_BYTES));
    let mut stream = match connect.into_fallible().await {
        Ok(stream) => TlsStream::from(stream),
        Err((error, _)) if is_not_tls(&error) => return Err(Refusal::CertificateMissingThere),
        Err((error, socket)) => return Err(explain(error, socket).await),
    };
    let ours = Preamble::new(wire, Demand::Nothing);
    agree(ours, ask(&mut stream, ours).await?)?;
    Secured::with_tls(stream, wire, &own)
}

async fn accept_tls(socket: TcpStream, own: Arc<Material>, wire: Wire) -> Result<Secured, Refusal> {
    let socket = BufReader::with_capacity(TLS_READ_BYTES, socket);
    let accept = own.acceptor.accept_with(socket, |it| it.set_buffer_limit(TLS_WRITE_BYTES));
    let mut stream = match accept.into_fallible().await {
        Ok(stream) => TlsStream::from(stream),
        Err((error, socket)) => return Err(explain(error, socket).await),
    };
    let (wire, _) = answer(&mut stream, wire, Demand::Nothing).await?;
    Secured::with_tls(stream, wire, &own)
}

fn is_not_tls(error: &io::Error) -> bool {
    let tls = error.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(tls, Some(rustls::Error::InvalidMessage(_)))
}

/// Lets the other side read the alert that says why its handshake failed.
async fn explain(error: io::Error, socket: impl Stream) -> Refusal {
    await_hang_up(socket).await;
    error.into()
}

/// Closing with unread input would reset the connection, and could destroy what was last written.
async fn await_hang_up(mut socket: impl Stream) {
    let drain = async {
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    _ = timeout(LAST_WORD, drain).await;
}

impl Secured {
    pub(crate) fn plain(socket: TcpStream, wire: Wire, cipher: Option<Cipher>) -> Self {
        let proof = cipher.as_ref().map_or(Proof::Nothing, |cipher| Proof::Key(*cipher.secret()));
        Self { stream: Box::new(socket), wire, cipher, proof }
    }

    fn with_tls(
        stream: TlsStream<BufReader<TcpStream>>,
        wire: Wire,
        own: &Arc<Material>,
    ) -> Result<Self, Refusal> {
        let chain = stream.get_ref().1.peer_certificates().and_then(Chain::new);
        let proof = Proof::Certificate {
            chain: chain.ok_or(Refusal::CertificateMissingThere)?,
            verified_by: Arc::downgrade(own),
            verified_at: Instant::now(),
        };
        Ok(Self { stream: Box::new(stream), wire, cipher: None, proof })
    }
}

async fn ask(stream: &mut impl Stream, ours: Preamble) -> Result<Preamble, Refusal> {
    stream.write_all(&ours.to_bytes()).await?;
    stream.flush().await?;
    read_preamble(stream).await
}

/// Answers even if there can be no link, so that the dialler learns why.
async fn answer(
    stream: &mut impl Stream,
    newest: Wire,
    demand: Demand,
) -> Result<(Wire, Preamble), Refusal> {
    let theirs = read_preamble(stream).await?;
    let wire = Wire::from_byte(theirs.version).map_or(newest, |theirs| theirs.min(newest));
    let ours = Preamble::new(wire, demand);
    stream.write_all(&ours.to_bytes()).await?;
    stream.flush().await?;
    agree(ours, theirs).map(|()| (wire, ours))
}

fn agree(ours: Preamble, theirs: Preamble) -> Result<(), Refusal> {
    match (ours.demand, theirs.demand) {
        _ if ours.version != theirs.version => Err(Refusal::Version(theirs.version)),
        (Demand::Tls, _) => Err(Refusal::CertificateMissingThere),
        (_, Demand::Tls) => Err(Refusal::CertificateMissingHere),
        (Demand::Nothing, Demand::Key) => Err(Refusal::KeyMissingHere),
        (Demand::Key, Demand::Nothing) => Err(Refusal::KeyMissingThere),
        (Demand::Nothing, Demand::Nothing) | (Demand::Key, Demand::Key) => Ok(()),
    }
}

async fn read_preamble(stream: &mut impl Stream) -> Result<Preamble, Refusal> {
    let (mut bytes, mut length) = ([0; Preamble::BYTES], 0);
    while length < bytes.len() {
        match stream.read(&mut bytes[length..]).await? {
            0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            read => length += read,
        }
        if !Preamble::can_start_with(&bytes[..length]) {
            return Err(Refusal::Stranger);
        }
    }
    Ok(Preamble::from_bytes(bytes))
}
