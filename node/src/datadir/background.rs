//! A thread for slow work that nobody should wait for. It starts with the first job.

use std::{
    sync::{
        OnceLock,
        mpsc::{self, Sender},
    },
    thread,
};

type Job = Box<dyn FnOnce() + Send>;

/// Lets the threads that carry live traffic go before this one. Only Linux can do that for one thread.
pub(crate) fn give_way() {
    #[cfg(target_os = "linux")]
    {
        _ = rustix::process::setpriority_process(None, 10);
    }
}

/// Runs jobs in order. The thread ends once this is dropped and they are done.
#[derive(Debug)]
pub(super) struct Background {
    name: &'static str,
    /// `None` if the system had no thread to give.
    jobs: OnceLock<Option<Sender<Job>>>,
}

impl Background {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, jobs: OnceLock::new() }
    }

    pub(super) fn run(&self, job: impl FnOnce() + Send + 'static) {
        let start = || {
            let (jobs, inbox) = mpsc::channel::<Job>();
            let work = move || {
                give_way();
                inbox.into_iter().for_each(|job| job());
            };
            let warn = |cause: &_| tracing::warn!("cannot start the thread {}: {cause}", self.name);
            let thread = thread::Builder::new().name(self.name.into()).spawn(work);
            thread.inspect_err(warn).ok().map(|_| jobs)
        };
        match self.jobs.get_or_init(start) {
            Some(jobs) => jobs.send(Box::new(job)).unwrap_or_else(|unsent| unsent.0()),
            None => job(),
        }
    }

    /// Blocks until the jobs so far are done.
    pub(super) fn settle(&self) {
        if self.jobs.get().is_some() {
            let (done, wait) = mpsc::channel::<()>();
            self.run(move || drop(done));
            _ = wait.recv();
        }
    }
}
