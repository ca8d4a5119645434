//! The HTTP server of `--metrics`. Whatever its clients do, it takes only a few descriptors.

use std::{
    collections::VecDeque, convert::Infallible, io, net::SocketAddr, sync::OnceLock, time::Duration,
};

use hyper::{
    Request, Response, StatusCode, header::CONTENT_TYPE, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ordercast::Sender;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};

/// One more closes the oldest, so that idle connections cannot shut a scraper out.
const MAX_CONNECTIONS: usize = 16;
/// How long a connection has for its one request and the answer.
const EXCHANGE_TIME: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// The wait after a failed accept, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The ordered member whose readiness is served, for probes that have no certificate.
static MEMBER: OnceLock<Sender<()>> = OnceLock::new();

pub(crate) fn show_readiness(member: Sender<()>) {
    _ = MEMBER.set(member);
}

/// This process's metrics, which are recorded from the first call on.
pub(crate) fn metrics() -> &'static PrometheusHandle {
    static METRICS: OnceLock<PrometheusHandle> = OnceLock::new();
    METRICS.get_or_init(|| PrometheusBuilder::new().install_recorder().expect("it is the only one"))
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        socket2::SockRef::from(&socket).set_only_v6(false)?;
    }
    // On Windows, this would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Records this process's metrics from now on, and serves them at `address`.
pub(super) fn install(address: SocketAddr) -> io::Result<()> {
    tokio::spawn(accept(listen(address)?, metrics().clone()));
    Ok(())
}

/// The next connection. A failure is logged once, as a lack of descriptors makes every try fail.
pub(crate) async fn next_connection(listener: &TcpListener, has_failed: &mut bool) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(cause) if !std::mem::replace(has_failed, true) => {
                tracing::warn!("cannot accept a connection for metrics or HTTP: {cause}");
            }
            Err(_) => {}
        }
        sleep(ACCEPT_PAUSE).await;
    }
}

async fn accept(listener: TcpListener, metrics: PrometheusHandle) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    let (mut has_failed, mut was_full) = (false, false);
    loop {
        let stream = next_connection(&listener, &mut has_failed).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            if !std::mem::replace(&mut was_full, true) {
                tracing::warn!(
                    "over {MAX_CONNECTIONS} connections for metrics: closing the oldest"
                );
            }
            oldest.abort();
            let _ = oldest.await;
        }
        connections.push_back(tokio::spawn(serve(stream, metrics.clone())));
    }
}

async fn serve(stream: TcpStream, metrics: PrometheusHandle) {
    let metrics = &metrics;
    let answer = service_fn(|request: Request<_>| async move {
        let page = match (request.uri().path(), MEMBER.get()) {
            ("/health", _) => Ok("OK".into()),
            ("/ready", Some(member)) => {
                member.readiness().await.map(|()| "OK".into()).map_err(|it| it.reason)
            }
            ("/ready", None) => Err("no ordered member runs here yet".into()),
            _ => Ok(metrics.render()),
        };
        let status = if page.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        let response = Response::builder().status(status).header(CONTENT_TYPE, "text/plain");
        let response = response.body(page.unwrap_or_else(|reason| reason));
        Ok::<_, Infallible>(response.expect("the header is constant"))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    let exchange = server.serve_connection(TokioIo::new(stream), answer);
    if let Ok(Err(cause)) = timeout(EXCHANGE_TIME, exchange).await {
        tracing::debug!("a request for metrics failed: {cause}");
    }
}
