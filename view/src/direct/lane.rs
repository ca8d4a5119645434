//! A reliable stream from one member to another, which is FIFO broadcast in a group of two.

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed, Packet, Reliable};
use ordercast_protocol::{Broadcast, InvalidMessage, MemberId, Protocol, Seat, Stack, Time};
use serde::de::DeserializeOwned;

use super::packet::OVERHEAD;
use crate::Config;

const WRITER: usize = 0;
const READER: usize = 1;

#[derive(Debug, Clone)]
pub(super) struct Lane(Packed<Reliable<Chunk>>);

impl Lane {
    pub(super) fn writer(config: &Config) -> Self {
        Self::at(WRITER, config)
    }

    pub(super) fn reader(config: &Config) -> Self {
        Self::at(READER, config)
    }

    fn at(index: usize, config: &Config) -> Self {
        let seat = Seat::new(index, 2).expect("a group of two has both seats");
        let stack = Reliable::new(seat, config.for_stack().safe(false));
        Self(Packed::new(stack, config.max_message_bytes.saturating_add(OVERHEAD)))
    }

    /// Returns false if the reader's application is too far behind.
    pub(super) fn write(&mut self, entry: &Bytes) -> bool {
        self.0.broadcast(entry.clone()).is_ok()
    }

    /// False only if [`write`](Self::write) would refuse so many bytes, or more.
    pub(super) fn may_take(&mut self, bytes: usize) -> bool {
        self.0.may_take(bytes)
    }

    /// Passes over what no correct writer could have sent.
    pub(super) fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut entries = std::iter::from_fn(|| self.0.poll_event()?.into_delivery());
        entries.find_map(|entry| postcard::from_bytes(&entry.payload).ok())
    }

    /// Whether the reader has taken all that was written.
    pub(super) fn is_drained(&self) -> bool {
        self.0.is_drained()
    }

    /// What was written, and is not known to have been taken.
    pub(super) fn unconfirmed<T: DeserializeOwned>(&mut self) -> impl Iterator<Item = T> + use<T> {
        self.0.undrained().into_iter().filter_map(|entry| postcard::from_bytes(&entry).ok())
    }

    pub(super) fn handle(
        &mut self,
        now: Time,
        packet: Packet<Chunk>,
    ) -> Result<(), InvalidMessage> {
        let other = MemberId(1 - self.0.seat().me().0);
        self.0.handle_message(now, other, packet)
    }

    pub(super) fn transmit(&mut self, now: Time, mut send: impl FnMut(Packet<Chunk>)) {
        if self.0.poll_timeout().is_some_and(|due| due <= now) {
            self.0.handle_timeout(now);
        }
        loop {
            while let Some(transmit) = self.0.poll_transmit(now) {
                send(transmit.message);
            }
            // A writer delivers its own entries too, and they keep their room until it has.
            let is_writer = self.0.seat().me().index() == WRITER;
            if !is_writer || std::iter::from_fn(|| self.0.poll_event()).count() == 0 {
                return;
            }
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.0.poll_timeout()
    }
}
