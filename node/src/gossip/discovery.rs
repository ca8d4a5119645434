//! The members of a gossip cluster, as the addresses through which an ordered member joins.

use std::net::SocketAddr;

use ordercast_gossip::State;

use super::handle::Node;
use crate::{Address, Discovery};

impl<V: State + Send + 'static> Node<V> {
    /// A source for [`Config::discover`](crate::Config::discover): each member of this cluster that has
    /// not died or left. Its group listens on the same host, at `port` or else at the TCP port that has
    /// the number of its UDP port. The source keeps this node running.
    pub fn discovery(&self, port: Option<u16>) -> impl Discovery + use<V> {
        let node = self.clone();
        move || {
            let members = node.members().into_iter().filter(|member| member.health.is_present());
            let address = |at: SocketAddr| SocketAddr::new(at.ip(), port.unwrap_or(at.port()));
            std::future::ready(Ok(members.map(|it| Address::from(address(it.address))).collect()))
        }
    }
}
