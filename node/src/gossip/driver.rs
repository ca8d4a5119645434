//! The task that moves datagrams, time and writes for one node.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use ordercast_gossip::Packet;
use ordercast_protocol::{Protocol, Time};
use tokio::{
    net::UdpSocket,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    State,
    datagram::{Envelope, Rejection},
    disk::Disk,
    figures::Figures,
    handle::{Error, Phase, Shared},
    saved::{Aside, Row, Write},
};
use crate::{StoreError, complaints::Complaints};

/// Datagrams taken in one turn. A flood then cannot hold up the timers or the application.
const DATAGRAMS_A_TURN: usize = 64;
/// How often metrics are updated, and what peers wrote is saved.
const CHORES: Duration = Duration::from_secs(1);
/// So many values of peers are saved at once. Probes wait during a write, so a catch-up must not
/// gather a whole second of pages for one.
const ROWS_A_WRITE: usize = 32_768;
/// The longest that a leaver spends on its last rumors.
const LINGER: Duration = Duration::from_secs(3);
/// How much longer it waits for a write.
const LAST_WRITE: Duration = Duration::from_millis(400);

pub(super) struct Driver<V> {
    shared: Arc<Shared<V>>,
    socket: UdpSocket,
    envelope: Envelope,
    disk: Option<Disk>,
    unsaved: BTreeSet<Arc<str>>,
    /// The stores that were set aside since the last turn.
    asides: Vec<Aside>,
    figures: Figures,
    complaints: Complaints,
    next_chores: Instant,
    leave_by: Option<Instant>,
}

/// Tells the application that the node has ended, even if its task is dropped with the runtime.
struct Ending<V>(Arc<Shared<V>>, Phase);

impl<V> Drop for Ending<V> {
    fn drop(&mut self) {
        self.0.lock().phase =
            if std::thread::panicking() { Phase::Aborted } else { self.1.clone() };
        self.0.progress.notify_waiters();
    }
}

impl<V: State> Driver<V> {
    pub(super) fn new(
        shared: Arc<Shared<V>>,
        socket: UdpSocket,
        envelope: Envelope,
        disk: Option<Disk>,
        figures: Figures,
    ) -> Self {
        let (unsaved, complaints, next_chores) =
            (BTreeSet::new(), Complaints::default(), shared.started);
        Self {
            shared,
            socket,
            envelope,
            disk,
            unsaved,
            asides: Vec::new(),
            figures,
            complaints,
            next_chores,
            leave_by: None,
        }
    }

    pub(super) fn run(self, resolvers: JoinSet<()>) -> impl Future<Output = ()> {
        let mut ending = Ending(self.shared.clone(), Phase::Left);
        async move {
            ending.1 = self.serve_and_close().await;
            drop((resolvers, ending));
        }
    }

    async fn serve_and_close(mut self) -> Phase {
        let outcome = self.serve().await;
        if let Some(disk) = self.disk.take() {
            disk.close().await;
        }
        let gossip = &self.shared.lock().gossip;
        if let count @ 1.. = gossip.stats().unconfirmed {
            tracing::warn!(
                "stopping with {count} published messages that no peer is known to have"
            );
        }
        match outcome {
            Err(cause) => {
                tracing::error!("stopping: {cause}");
                Phase::Failed(Arc::new(cause))
            }
            Ok(()) if gossip.is_replaced() => {
                tracing::error!("stopping: {}", <Error>::Replaced);
                Phase::Replaced
            }
            Ok(()) => Phase::Left,
        }
    }

    async fn serve(&mut self) -> Result<(), StoreError> {
        let mut buffer = vec![0; 1 << 16];
        while let Some(deadline) = self.turn().await? {
            tokio::select! {
                _ = self.socket.readable() => {}
                () = self.shared.work.notified() => {}
                () = sleep_until(deadline) => {}
            }
            for _ in 0..DATAGRAMS_A_TURN {
                // Any other error is about one earlier datagram, such as a port that was closed.
                let Ok((length, from)) = self.socket.try_recv_from(&mut buffer) else { break };
                self.receive(from, &mut buffer[..length]);
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn receive(&mut self, mut from: SocketAddr, datagram: &mut [u8]) {
        if let ip @ IpAddr::V4(_) = from.ip().to_canonical() {
            from.set_ip(ip);
        }
        self.figures.received_bytes.increment(datagram.len() as u64);
        let now = self.shared.now();
        let taken = self.envelope.open(now, from, datagram).and_then(|packet| {
            let Some(packet) = packet else { return Ok(()) };
            let mut inner = self.shared.lock();
            inner.learn_address(from);
            let packet = Packet(Bytes::copy_from_slice(packet));
            let taken = inner.gossip.handle_message(now, from, packet);
            // Under the same lock, so that no update is made as the old incarnation.
            if let Some((values, successor)) = inner.take_set_aside() {
                tracing::warn!(
                    "setting {} keys aside, and going on as a new incarnation: this node missed a \
                     deletion for longer than the tombstone time",
                    values.len()
                );
                self.asides.extend(self.disk.is_some().then(|| Aside::new(values, successor)));
            }
            taken.map_err(Rejection::Invalid)
        });
        if let Err(rejection) = taken {
            self.figures.count(&rejection);
            if let Some(complaint) = rejection.complaint(from) {
                self.complaints.raise(std::time::Instant::now(), complaint);
            }
        }
    }

    /// Does what is due, and says when to come back, unless the node has left.
    async fn turn(&mut self) -> Result<Option<Instant>, StoreError> {
        let (shared, clock) = (self.shared.clone(), Instant::now());
        let (now, chores) = (shared.now(), self.next_chores <= clock);
        let (deadline, updates, write) = {
            let inner = &mut *shared.lock();
            if inner.gossip.is_replaced() && matches!(inner.phase, Phase::Running) {
                inner.phase = Phase::Leaving(clock);
            }
            if let (Some(since), None) = (inner.phase.leaving_since(), self.leave_by) {
                self.leave_by = Some(since + LINGER);
                inner.gossip.leave(now);
            }
            shared.expire_due(inner);
            inner.gossip.handle_timeout(now);
            inner.discard_unwanted_events();
            while let Some(key) = inner.gossip.poll_unsaved() {
                self.unsaved.extend(self.disk.is_some().then_some(key));
            }
            while let Some(transmit) = inner.gossip.poll_transmit(now) {
                self.envelope.send(now, transmit.to, transmit.message.0);
            }
            if chores {
                self.next_chores = clock + CHORES;
                self.figures.observe(&inner.gossip);
            }
            let done = self.leave_by.is_some_and(|limit| limit <= clock || inner.gossip.is_quiet());
            let has_many = self.unsaved.len() >= ROWS_A_WRITE;
            let (history, asides) =
                (inner.gossip.poll_unsaved_history(), std::mem::take(&mut self.asides));
            let is_urgent = history.is_some() || !asides.is_empty() || inner.saved < inner.updates;
            let saving = chores || done || has_many || is_urgent;
            let keys = if saving { std::mem::take(&mut self.unsaved) } else { BTreeSet::new() };
            let rows = keys.into_iter().map(|key| Row::of(&inner.gossip, key)).collect();
            let write = Write { asides, rows, history, has_deleted: inner.gossip.has_deleted() };
            let due = inner.gossip.poll_timeout().map(|due| shared.started + due.since(Time::ZERO));
            let deadlines = [due, self.leave_by, Some(self.next_chores)];
            (deadlines.into_iter().flatten().min().filter(|_| !done), inner.updates, write)
        };
        // The datagrams were made under the same lock as the rows, and leave only after them. So no
        // peer ever holds a count of this writer that a restart would forget, and then count again.
        if !self.save(write).await? {
            return Ok(None);
        }
        shared.lock().saved = updates;
        shared.progress.notify_waiters();
        self.transmit().await;
        Ok(deadline)
    }

    /// Makes `write`, unless the node leaves and runs out of time first. Then this returns false,
    /// or fails if that may lose an update that was made here.
    async fn save(&mut self, write: Write) -> Result<bool, StoreError> {
        let Some(disk) = self.disk.as_mut().filter(|_| !write.is_empty()) else { return Ok(true) };
        tokio::select! {
            saved = disk.save(write) => return saved.map(|()| true),
            () = async { sleep_until(self.shared.leaving().await + LINGER + LAST_WRITE).await } => {}
        }
        let (path, inner) = (disk.path().to_owned(), self.shared.lock());
        self.disk = None;
        if inner.saved < inner.updates {
            let cause = "the disk is too slow to leave in time, so the last updates may be lost";
            return Err(StoreError::new(
                &path,
                io::Error::new(io::ErrorKind::TimedOut, cause).into(),
            ));
        }
        tracing::warn!("leaving without the latest values of peers, since the disk is too slow");
        Ok(false)
    }

    async fn transmit(&mut self) {
        for (mut to, datagram) in self.envelope.take_outgoing() {
            if let (IpAddr::V4(ip), true) = (to.ip(), self.shared.bound.is_ipv6()) {
                to.set_ip(ip.to_ipv6_mapped().into());
            }
            if let Err(cause) = self.socket.send_to(&datagram, to).await {
                self.figures.unsent.increment(1);
                let complaint = format!("cannot send to {to}: {cause}");
                self.complaints.raise(std::time::Instant::now(), complaint);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ordercast_crdt::{GCounter, Writer};
    use ordercast_gossip::Gossip;
    use ordercast_protocol::Name;

    use super::*;
    use crate::gossip::{Tuning, handle};

    #[tokio::test(start_paused = true)]
    async fn a_leave_outwaits_no_stuck_disk_and_says_that_an_update_may_be_lost() {
        let (dir, (_held, gate)) = (tempfile::tempdir().unwrap(), std::sync::mpsc::channel());
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (name, bound): (Name, _) = ("a".parse().unwrap(), socket.local_addr().unwrap());
        let gossip = Gossip::new(Tuning::default(), name.clone(), bound, 1, Time::ZERO).unwrap();
        let shared = Shared::new(gossip, Writer::new(name.clone(), 1), bound, false, false);
        let (envelope, figures) = (Envelope::new(&name, None), Figures::register(&name, &name));
        let disk = Some(Disk::stuck(dir.path(), gate));
        tokio::spawn(
            Driver::new(shared.clone(), socket, envelope, disk, figures).run(JoinSet::new()),
        );
        let (node, _) = handle::pair::<GCounter<Name>>(shared);

        node.update("hits", |it, writer| it.add(writer, 1)).await.unwrap();
        let second = Duration::from_secs(1);
        assert!(tokio::time::timeout(second, node.flush()).await.is_err());
        let error = tokio::time::timeout(4 * second, node.leave()).await.unwrap().unwrap_err();
        assert!(error.to_string().contains("last updates may be lost"), "{error}");
    }
}
