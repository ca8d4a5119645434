//! Gives callers their outputs from the replica's thread.
//!
//! Waking each from there would cost a system call, and the first would send its next command before
//! the second had been woken. So one task on the runtime wakes all of a run, and their next commands
//! share a batch.

use tokio::sync::{mpsc, oneshot};

type Answer<T> = (oneshot::Sender<T>, T);

pub(super) struct Answers<T> {
    ready: Vec<Answer<T>>,
    /// Each answer in it has a caller that waits, or has just given up.
    task: mpsc::UnboundedSender<Vec<Answer<T>>>,
}

fn give<T>((caller, output): Answer<T>) {
    _ = caller.send(output);
}

impl<T: Send + 'static> Answers<T> {
    pub(super) fn start() -> Self {
        let (task, mut runs) = mpsc::unbounded_channel::<Vec<_>>();
        tokio::spawn(async move {
            while let Some(run) = runs.recv().await {
                run.into_iter().for_each(give);
            }
        });
        Self { ready: Vec::new(), task }
    }
}

impl<T> Answers<T> {
    pub(super) fn push(&mut self, caller: oneshot::Sender<T>, output: T) {
        self.ready.push((caller, output));
    }

    pub(super) fn flush(&mut self) {
        if self.ready.len() > 1 {
            let next = Vec::with_capacity(self.ready.len());
            let sent = self.task.send(std::mem::replace(&mut self.ready, next));
            self.ready.extend(sent.err().into_iter().flat_map(|unsent| unsent.0));
        }
        self.ready.drain(..).for_each(give);
    }
}

impl<T> Drop for Answers<T> {
    fn drop(&mut self) {
        self.ready.drain(..).for_each(give);
    }
}
