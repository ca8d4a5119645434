//! Accepts and serves connections. Whatever the clients do, there are only so many.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use ordercast::Tls;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::{JoinHandle, JoinSet},
    time::{Instant, timeout},
};

use super::{limits, reply::Response, routes::Service};
use crate::common::exporter::next_connection;

#[derive(Debug)]
pub(super) struct Connection {
    /// `None` while it waits for the group or has a stream. Otherwise it may be closed for a newer one.
    idle_since: Mutex<Option<Instant>>,
    /// Its stream, which ends with it.
    beside: Mutex<JoinSet<()>>,
    broken: Notify,
}

/// Keeps a connection from being closed for a newer one.
pub(super) struct Busy(Arc<Connection>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connection {
    pub(super) fn keep_open(self: &Arc<Self>) -> Busy {
        *lock(&self.idle_since) = None;
        Busy(self.clone())
    }

    /// Runs `stream` for as long as the connection lasts. If that gives false, the connection is closed.
    pub(super) fn run_beside(
        self: &Arc<Self>,
        stream: impl Future<Output = bool> + Send + 'static,
    ) {
        let (busy, mut beside) = (self.keep_open(), lock(&self.beside));
        while beside.try_join_next().is_some() {}
        beside.spawn(async move {
            if !stream.await {
                busy.0.broken.notify_one();
            }
            drop(busy);
        });
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *lock(&self.0.idle_since) = Some(Instant::now());
    }
}

pub(super) async fn accept(listener: TcpListener, tls: Option<Tls>, service: Arc<Service>) {
    let (mut open, limit) =
        (Vec::<(Arc<Connection>, JoinHandle<()>)>::new(), limits::connections());
    let (mut has_failed, mut was_full) = (false, false);
    loop {
        let socket = next_connection(&listener, &mut has_failed).await;
        if open.len() >= limit {
            open.retain(|(_, task)| !task.is_finished());
        }
        if open.len() >= limit {
            if !std::mem::replace(&mut was_full, true) {
                tracing::warn!(
                    "over {limit} HTTP connections: closing those that are idle longest"
                );
            }
            let idle = open
                .iter()
                .enumerate()
                .filter_map(|(at, it)| Some(((*lock(&it.0.idle_since))?, at)));
            let Some((_, oldest)) = idle.min() else { continue };
            let (connection, task) = open.swap_remove(oldest);
            lock(&connection.beside).abort_all();
            task.abort();
            _ = task.await;
        }
        let (beside, broken) = Default::default();
        let connection =
            Arc::new(Connection { idle_since: Mutex::new(Some(Instant::now())), beside, broken });
        let task = tokio::spawn(secure(socket, tls.clone(), service.clone(), connection.clone()));
        open.push((connection, task));
    }
}

async fn secure(
    socket: TcpStream,
    tls: Option<Tls>,
    service: Arc<Service>,
    connection: Arc<Connection>,
) {
    let (options, keepalive) =
        (SockRef::from(&socket), TcpKeepalive::new().with_time(limits::KEEPALIVE));
    let tuned = options
        .set_send_buffer_size(limits::SOCKET_BYTES)
        .and(options.set_tcp_keepalive(&keepalive));
    if let Err(cause) = tuned.and_then(|()| socket.set_nodelay(true)) {
        return tracing::debug!("an HTTP connection failed: {cause}");
    }
    let Some(tls) = tls else { return serve(socket, service, connection).await };
    match timeout(limits::HEAD_TIME, tls.accept(socket)).await.map_err(io::Error::from).flatten() {
        Ok(socket) => serve(socket, service, connection).await,
        Err(cause) => tracing::debug!("an HTTP client was refused: {cause}"),
    }
}

async fn serve(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    service: Arc<Service>,
    connection: Arc<Connection>,
) {
    let answer = service_fn(|request| async {
        let response = service.route(request, &connection).await;
        lock(&connection.idle_since).iter_mut().for_each(|since| *since = Instant::now());
        Ok::<_, Infallible>(response.unwrap_or_else(Response::from))
    });
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HEAD_TIME)
        .max_buf_size(limits::HEAD_BYTES);
    tokio::select! {
        _ = server.serve_connection(TokioIo::new(&mut socket), answer) => {}
        () = connection.broken.notified() => {}
    }
    lock(&connection.beside).abort_all();
    let linger =
        async { socket.shutdown().await.and(io::copy(&mut socket, &mut io::sink()).await) };
    _ = timeout(limits::LINGER, linger).await;
}
