//! The seam between a layer that keeps state on disk and the thread that writes it.

use std::{
    ops::RangeInclusive,
    task::{Context, Poll},
};

use ordercast_protocol::{Durable, Name, Time};
use ordercast_total::consensus::{Consensus, NoBackup};

use crate::{
    RecvError,
    datadir::{Export, Store, Stretch},
};

pub(crate) trait Disk<L> {
    /// Whether messages wait for a sync, which costs as much for a small batch as for a large one.
    const SYNCS: bool;

    /// Hands the layer the answers that are ready, and arranges a wake-up for the next.
    fn answer(&mut self, cx: &mut Context<'_>, now: Time, layer: &mut L) -> Result<(), RecvError>;

    /// Starts on the layer's new requests.
    fn submit(&mut self, layer: &mut L);

    /// How many backups are under way, or `None` if nothing is stored.
    fn exports(&self) -> Option<usize>;

    /// A backup has been asked for, and is to follow a barrier.
    fn prepare_export(&self, _layer: &mut L) {}

    /// Starts a backup of what the layer has applied. `owner` is the member's name, and its group's.
    fn export(&self, layer: &L, owner: (&Name, &Name)) -> Result<Export, NoBackup>;

    /// Starts to read entries that the layer says are stored.
    fn read(&self, _indices: RangeInclusive<u64>) -> Option<Stretch> {
        None
    }

    /// Waits a short while for the last writes, without blocking the runtime.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// For a layer that asks for no storage.
pub(crate) struct NoDisk;

impl<L> Disk<L> for NoDisk {
    const SYNCS: bool = false;

    fn answer(&mut self, _: &mut Context<'_>, _: Time, _: &mut L) -> Result<(), RecvError> {
        Ok(())
    }

    fn submit(&mut self, _: &mut L) {}

    fn exports(&self) -> Option<usize> {
        None
    }

    fn export(&self, _: &L, _: (&Name, &Name)) -> Result<Export, NoBackup> {
        Err(NoBackup::InMemory)
    }

    async fn close(self) {}
}

impl Disk<Consensus> for Store {
    const SYNCS: bool = true;

    fn answer(
        &mut self,
        cx: &mut Context<'_>,
        now: Time,
        layer: &mut Consensus,
    ) -> Result<(), RecvError> {
        while let Poll::Ready(response) = self.poll_response(cx) {
            layer.handle_storage(now, response?);
        }
        Ok(())
    }

    fn submit(&mut self, layer: &mut Consensus) {
        Store::submit(self, layer);
    }

    fn exports(&self) -> Option<usize> {
        Some(Store::exports(self))
    }

    fn prepare_export(&self, layer: &mut Consensus) {
        layer.prepare_backup();
    }

    fn export(&self, layer: &Consensus, owner: (&Name, &Name)) -> Result<Export, NoBackup> {
        layer.plan_backup().map(|plan| Store::export(self, owner, plan))
    }

    fn read(&self, indices: RangeInclusive<u64>) -> Option<Stretch> {
        Some(self.stretch(indices))
    }

    async fn close(self) {
        Store::close(self).await;
    }
}
