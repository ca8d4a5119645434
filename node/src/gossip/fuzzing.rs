//! Lets the fuzz targets seal and open datagrams. Nothing here touches a socket.

use std::net::{Ipv4Addr, SocketAddr};

use ordercast_protocol::Time;

use super::datagram::Envelope;
use crate::Keyring;

const PEER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

/// One end of an exchange of datagrams.
#[expect(missing_debug_implementations)]
pub struct End(Envelope);

impl End {
    /// A fresh process.
    pub fn new(keys: Option<Keyring>) -> Self {
        Self(Envelope::new(&"g".parse().unwrap(), keys))
    }

    /// Sends `packet` to the other end.
    pub fn send(&mut self, packet: Vec<u8>) {
        self.0.send(Time::ZERO, PEER, packet.into());
    }

    /// The datagrams for the other end.
    pub fn outgoing(&mut self) -> Vec<Vec<u8>> {
        self.0.take_outgoing().into_iter().map(|(_, datagram)| datagram).collect()
    }

    /// The packet in `datagram`, if it is accepted.
    pub fn open(&mut self, datagram: &mut [u8]) -> Option<Vec<u8>> {
        let opened = self.0.open(Time::ZERO, PEER, datagram);
        opened.map_err(|rejection| rejection.complaint(PEER)).ok()?.map(<[u8]>::to_vec)
    }
}
