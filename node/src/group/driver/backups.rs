//! Serves the operators who ask for a backup.
//!
//! Each waits for a barrier that was asked for after its request, so its backup has all that any
//! member had delivered by then. A thread of its own then reads, seals and sends the data.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    thread,
    time::Instant,
};

use bytes::Bytes;
use ordercast_protocol::Group;
use ordercast_total::consensus::NoBackup;
use tokio::{runtime, sync::oneshot};
use tracing::Span;

use super::{Driver, storage::Disk};
use crate::{
    StoreFault,
    datadir::Export,
    endpoint::{Operator, Transport},
    group::requests::{BACKUP_WAIT, Reply},
};

/// Each backup can keep one snapshot in memory, and one retained log on the disk.
const MOST_AT_ONCE: usize = 4;

#[derive(Default)]
pub(super) struct Backups {
    waiting: Vec<Waiter>,
    /// There is only one at a time, so none pile up in a member that passes none.
    barrier: Option<oneshot::Receiver<bool>>,
}

struct Waiter {
    operator: Operator,
    deadline: Instant,
    /// Whether it asked before the barrier that is under way.
    is_covered: bool,
}

impl<L: Group<Payload = Bytes>, D: Disk<L>> Driver<L, D> {
    pub(super) fn request_backup(&mut self, transport: &mut Transport<'_>, operator: Operator) {
        let cause = match self.disk.exports() {
            None => NoBackup::InMemory.to_string(),
            Some(under_way) if under_way + self.backups.waiting.len() >= MOST_AT_ONCE => {
                format!("it is serving {MOST_AT_ONCE} backups already: try again later")
            }
            Some(_) => {
                self.disk.prepare_export(&mut self.layer);
                let deadline = self.now + BACKUP_WAIT;
                return self.backups.waiting.push(Waiter { operator, deadline, is_covered: false });
            }
        };
        Reply::NoBackup(cause).send(transport, operator);
    }

    pub(super) fn serve_backups(&mut self, cx: &mut Context<'_>, transport: &mut Transport<'_>) {
        while !self.backups.waiting.is_empty() {
            if self.backups.barrier.is_none() && self.is_ready() && self.layer.barrier() {
                let (answer, barrier) = oneshot::channel();
                self.application.handoff.await_barrier(answer);
                self.backups.barrier = Some(barrier);
                self.backups.waiting.iter_mut().for_each(|waiter| waiter.is_covered = true);
            }
            let passed = self.backups.barrier.as_mut().map(|barrier| Pin::new(barrier).poll(cx));
            let Some(Poll::Ready(Ok(true))) = passed else {
                // A barrier that has been dropped must not be polled again.
                self.backups.barrier.take_if(|_| passed.is_some_and(|it| it.is_ready()));
                return self.turn_away_overdue(transport);
            };
            self.backups.barrier = None;
            let covered = Vec::from_iter(self.backups.waiting.extract_if(.., |it| it.is_covered));
            covered.into_iter().for_each(|waiter| self.begin_backup(transport, waiter.operator));
        }
    }

    fn turn_away_overdue(&mut self, transport: &mut Transport<'_>) {
        let now = self.now;
        for waiter in Vec::from_iter(self.backups.waiting.extract_if(.., |it| now >= it.deadline)) {
            let cause = format!(
                "it could not catch up with its group in {} s, which needs a majority, and an \
                 application that takes its events: {}",
                BACKUP_WAIT.as_secs(),
                self.status(transport)
            );
            Reply::NoBackup(cause).send(transport, waiter.operator);
        }
    }

    fn begin_backup(&mut self, transport: &mut Transport<'_>, operator: Operator) {
        let export = match self.disk.export(&self.layer, (&self.profile.name, &self.profile.group))
        {
            Ok(export) => export,
            Err(cause) => return Reply::NoBackup(cause.to_string()).send(transport, operator),
        };
        let span = Span::current();
        let work = move || {
            span.in_scope(|| match upload(export, operator) {
                Ok(bytes) => tracing::info!("sent a backup of {bytes} bytes"),
                Err(cause) => tracing::warn!("a backup broke off: {cause}"),
            })
        };
        if let Err(cause) = thread::Builder::new().name("ordercast-backup".into()).spawn(work) {
            tracing::warn!("cannot start a thread for a backup: {cause}");
        }
    }
}

/// This blocks, and gives the size of the backup.
fn upload(mut export: Export, operator: Operator) -> Result<usize, StoreFault> {
    let reply = Reply::Backup.encode(operator.wire()).ok_or(io::Error::other("it has no reply"))?;
    // With timers of its own, the thread ends with an error, and no panic, if the member's runtime does.
    runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        let (mut upload, mut bytes) = (operator.upload(reply).await?, 0);
        loop {
            let chunk = export.next_chunk()?;
            if chunk.is_empty() {
                // The caller may ask again as soon as it has seen the end.
                drop(export);
                return Ok(upload.send(&[]).await.map(|()| bytes)?);
            }
            upload.send(&chunk).await?;
            bytes += chunk.len();
        }
    })
}
