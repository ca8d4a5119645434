//! `ordercast node --http`: readiness, status, metrics, sending and events, for any language.

mod connections;
mod events;
mod feed;
mod framer;
mod guard;
mod limits;
mod messages;
mod reply;
mod resumption;
mod routes;

use std::sync::Arc;

use ordercast::{Address, Sender, Tls};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

pub(super) use self::feed::Feed;
use self::{guard::Guard, routes::Service};
use super::NodeFlags;
use crate::common::{Failure, Outcome, exporter, resolve};

#[derive(Debug, clap::Args)]
pub(super) struct HttpFlags {
    /// Serve HTTP here, with TLS and client certificates if there is a --tls-cert. Without those,
    /// anything but loopback needs --insecure
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// A host's name under which clients reach the HTTP server. May be repeated
    #[arg(long, value_name = "NAME")]
    http_host: Vec<String>,
}

/// A port that is bound, and not yet served.
pub(super) struct Listener {
    socket: TcpListener,
    tls: Option<Tls>,
    guard: Guard,
}

pub(super) struct Server {
    pub(super) feed: Feed,
    service: Arc<Service>,
}

impl HttpFlags {
    /// Call this before the member starts, so that a port that is taken changes no view.
    pub(super) async fn listen(
        &self,
        node: &NodeFlags,
        tls: Option<Tls>,
    ) -> Outcome<Option<Listener>> {
        let Some(address) = &self.http else { return Ok(None) };
        let (local, member) = (resolve(address, true).await?, &node.member);
        if !local.ip().to_canonical().is_loopback() && tls.is_none() && !member.insecure {
            return Err(Failure::usage(format!(
                "--http {address} is not on loopback, and the group key does not protect it, so anyone \
                 who reaches it could read and send messages: give a certificate (--tls-cert), or opt \
                 in (--insecure)"
            )));
        }
        let failed = |cause| Failure::failed(format!("cannot serve HTTP on {address}: {cause}"));
        let socket = exporter::listen(local).map_err(failed)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!("serving {scheme}://{}", socket.local_addr()?);
        exporter::metrics();
        let addresses = [address, &member.listen].into_iter().chain(&member.advertise);
        let names = addresses.map(Address::to_string).chain([member.name.to_string()]);
        let names = names.chain(tls.iter().flat_map(Tls::names)).chain(self.http_host.clone());
        let guard = Guard::new(scheme, names);
        Ok(Some(Listener { socket, tls, guard }))
    }
}

impl Listener {
    pub(super) fn serve(self, sender: Sender<()>, node: &NodeFlags) -> Server {
        let feed = Feed::new(node.after.unwrap_or(0));
        let service = Arc::new(Service {
            sender,
            order: node.order,
            max_message_bytes: node.max_message_bytes,
            guard: self.guard,
            feed: feed.clone(),
            bodies: Semaphore::new(limits::ALL_BODIES.max(node.max_message_bytes)),
            streams: Arc::new(Semaphore::new(limits::STREAMS)),
            histories: Semaphore::new(limits::HISTORIES),
            begun: Arc::new(Semaphore::new(limits::BEGUN_BYTES)),
        });
        tokio::spawn(connections::accept(self.socket, self.tls, service.clone()));
        Server { feed, service }
    }
}

impl Server {
    /// Gives the last answers and events a moment to leave, once the member has stopped.
    pub(super) async fn finish(&self) {
        self.feed.end();
        let streams = self.service.streams.acquire_many(limits::STREAMS as u32);
        _ = timeout(limits::FAREWELL, streams).await;
        tokio::task::yield_now().await;
    }
}
