//! The thread that owns an open data directory, so that a slow disk never blocks the runtime.
//!
//! It takes all requests that are waiting, serves them together, and then answers them. The slower
//! the disk, the larger the groups.

use std::{
    collections::VecDeque,
    io,
    path::{Path, PathBuf},
    sync::mpsc,
    task::{Context, Poll, ready},
    thread,
    time::Duration,
};

use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::timeout,
};

use super::{Directory, StoreError, StoreFault, closing::Detached};

/// How long a member that stops waits for its disk. What is unwritten by then was never
/// acknowledged, so losing it is no worse than a crash.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// The channels have no bound of their own, so the caller must limit what it asks for.
#[derive(Debug)]
pub(crate) struct Worker<Q, A> {
    requests: mpsc::Sender<Q>,
    /// Those of one group come together, and so wake the member once.
    answers: UnboundedReceiver<Result<Vec<A>, StoreError>>,
    at_hand: VecDeque<A>,
    dir: PathBuf,
    thread: Detached,
}

impl<Q: Send + 'static, A: Send + 'static> Worker<Q, A> {
    /// Starts the thread, which holds the directory's lock until it has closed `tables`.
    pub(crate) fn spawn<T: Send + 'static, E: Into<StoreFault> + 'static>(
        directory: Directory,
        mut tables: T,
        serve: impl Fn(&mut T, &Directory, Vec<Q>) -> Result<Vec<A>, E> + Send + 'static,
    ) -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let (outbox, answers) = unbounded_channel();
        let (dir, canonical) = (directory.path().to_owned(), directory.path().canonicalize()?);
        let work = move || {
            while let Ok(first) = inbox.recv() {
                let group = std::iter::once(first).chain(inbox.try_iter()).collect();
                match serve(&mut tables, &directory, group) {
                    Ok(answers) => _ = outbox.send(Ok(answers)),
                    Err(fault) => {
                        let _ = outbox.send(Err(StoreError::new(directory.path(), fault.into())));
                        break;
                    }
                }
            }
            // In this order, since the end of the answers says that the directory is free.
            drop((tables, directory, outbox));
        };
        let thread = thread::Builder::new().name("ordercast-store".to_owned()).spawn(work)?;
        Ok(Self {
            requests,
            answers,
            at_hand: VecDeque::new(),
            dir,
            thread: Detached::new(canonical, thread),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn submit(&self, request: Q) {
        // If the thread has stopped, `poll_answer` says why.
        let _ = self.requests.send(request);
    }

    /// The answer to the oldest request. After an error, no request is ever answered.
    pub(crate) fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<A, StoreError>> {
        loop {
            if let Some(answer) = self.at_hand.pop_front() {
                return Poll::Ready(Ok(answer));
            }
            let stopped = || io::Error::other("the storage thread has stopped").into();
            let answers = ready!(self.answers.poll_recv(cx));
            self.at_hand =
                answers.unwrap_or_else(|| Err(StoreError::new(&self.dir, stopped())))?.into();
        }
    }

    /// Waits, for at most [`CLOSING_TIME`], until the thread has ended.
    pub(crate) async fn close(self) {
        let Self { requests, mut answers, dir, thread, .. } = self;
        drop((requests, thread));
        let ended = async {
            while let Some(answer) = answers.recv().await {
                if let Err(error) = answer {
                    tracing::warn!("a last write failed: {error}");
                }
            }
        };
        if timeout(CLOSING_TIME, ended).await.is_err() {
            let dir = dir.display();
            tracing::warn!("not waiting for the disk any longer: {dir} is locked until it answers");
        }
    }
}
