//! A consensus member's data directory, served by a thread of its own.
//!
//! The thread takes all requests that are waiting, applies them in one transaction, syncs once, and
//! then answers them. The slower the disk, the larger the groups.

mod directory;
mod error;
mod recovery;
mod rehearsal;
mod tables;
#[cfg(test)]
mod tests;

use std::{
    io,
    path::Path,
    sync::mpsc,
    task::{Context, Poll},
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use ordercast_protocol::{Event, Incarnation, Name, Run};
use ordercast_total::consensus::{Request, Response, Stored};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use self::{
    directory::{Directory, Identity},
    tables::Tables,
};
pub use self::{
    error::{StoreError, StoreFault},
    recovery::Recovery,
};

type Answer = Result<Response, StoreError>;

/// The channels need no bound of their own: the layer's windows limit what it asks for.
#[derive(Debug)]
pub(crate) struct Store {
    requests: Option<mpsc::Sender<Request>>,
    answers: UnboundedReceiver<Answer>,
    thread: Option<JoinHandle<()>>,
    /// Dropped last, since it holds the lock.
    directory: Directory,
}

impl Store {
    /// Opens `dir` for this member, or sets it up with the `fresh` incarnation. Returns the
    /// incarnation that the data belongs to. This blocks, and reads the whole log.
    ///
    /// `vet` sees each stored event that the application will get, and can refuse the start while
    /// nothing has been written.
    pub(crate) fn open<E: From<StoreError>>(
        dir: &Path,
        (name, group): (&Name, &Name),
        fresh: Incarnation,
        vet: impl Fn(&Event<Bytes, Run>) -> Result<(), E>,
    ) -> Result<(Self, Incarnation, Stored), E> {
        let failed = |fault| StoreError::new(dir, fault);
        let me = Identity { name: name.clone(), group: group.clone(), incarnation: fresh };
        let (directory, owner) = Directory::claim(dir, me).map_err(failed)?;
        let mut verdict = Ok(());
        let preview = |event| {
            if verdict.is_ok() {
                verdict = vet(&event);
            }
        };
        let stored = Tables::inspect_showing(&directory.log(), preview).map_err(failed)?;
        verdict?;
        let tables = Tables::open(&directory.log()).map_err(failed)?;
        let store = Self::serve(directory, tables).map_err(|error| failed(error.into()))?;
        Ok((store, owner.incarnation, stored))
    }

    fn serve(directory: Directory, tables: Tables) -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let (outbox, answers) = unbounded_channel();
        let dir = directory.path().to_owned();
        let work = move || {
            if let Err(fault) = commit_in_groups(tables, &inbox, &outbox) {
                let _ = outbox.send(Err(StoreError::new(&dir, fault)));
            }
        };
        let thread = thread::Builder::new().name("ordercast-store".to_owned()).spawn(work)?;
        Ok(Self { requests: Some(requests), answers, thread: Some(thread), directory })
    }

    pub(crate) fn submit(&mut self, request: Request) {
        // If the thread has stopped, `poll_response` says why.
        let _ = self.requests.as_ref().map(|requests| requests.send(request));
    }

    /// The answer to the oldest request. After an error, no request is ever answered.
    pub(crate) fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        self.answers.poll_recv(cx).map(|answer| {
            answer.unwrap_or_else(|| {
                let stopped = io::Error::other("the storage thread has stopped");
                Err(StoreError::new(self.directory.path(), stopped.into()))
            })
        })
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.requests = None;
        // A panic on the thread has been printed, and reported by `poll_response`.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn commit_in_groups(
    mut tables: Tables,
    requests: &mpsc::Receiver<Request>,
    answers: &UnboundedSender<Answer>,
) -> Result<(), StoreFault> {
    while let Ok(first) = requests.recv() {
        let group = std::iter::once(first).chain(requests.try_iter()).collect();
        for response in tables.serve(group)? {
            let _ = answers.send(Ok(response));
        }
    }
    Ok(())
}
