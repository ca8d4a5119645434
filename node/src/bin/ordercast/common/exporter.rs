//! The HTTP server of `--metrics`. Whatever its clients do, it takes only a few descriptors.

use std::{collections::VecDeque, convert::Infallible, io, net::SocketAddr, time::Duration};

use hyper::{Request, Response, header::CONTENT_TYPE, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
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

/// Records this process's metrics from now on, and serves them at `address`.
pub(super) fn install(address: SocketAddr) -> io::Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        socket2::SockRef::from(&socket).set_only_v6(false)?;
    }
    // On Windows, this would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let metrics = PrometheusBuilder::new().install_recorder().map_err(io::Error::other)?;
    tokio::spawn(accept(socket.listen(128)?, metrics));
    Ok(())
}

async fn accept(listener: TcpListener, metrics: PrometheusHandle) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    let (mut has_failed, mut was_full) = (false, false);
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(cause) => {
                if !std::mem::replace(&mut has_failed, true) {
                    tracing::warn!("cannot accept a connection for metrics: {cause}");
                }
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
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
    let answer = service_fn(|request: Request<_>| {
        let page = if request.uri().path() == "/health" { "OK".into() } else { metrics.render() };
        let response = Response::builder().header(CONTENT_TYPE, "text/plain").body(page);
        std::future::ready(Ok::<_, Infallible>(response.expect("the header is constant")))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    let exchange = server.serve_connection(TokioIo::new(stream), answer);
    if let Ok(Err(cause)) = timeout(EXCHANGE_TIME, exchange).await {
        tracing::debug!("a request for metrics failed: {cause}");
    }
}
