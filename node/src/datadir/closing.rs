//! The storage threads of this process that were told to end, and may still hold a lock.
//!
//! Nothing waits long for them, so without this list a program that drops a member and starts it
//! again could find the directory locked by itself.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    thread::JoinHandle,
};

/// A thread, and the canonical path of its directory.
type Thread = (PathBuf, JoinHandle<()>);

static CLOSING: Mutex<Vec<Thread>> = Mutex::new(Vec::new());

fn closing() -> MutexGuard<'static, Vec<Thread>> {
    CLOSING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread that joins the list when this is dropped.
#[derive(Debug)]
pub(super) struct Detached(Option<Thread>);

impl Detached {
    pub(super) fn new(canonical_path: PathBuf, thread: JoinHandle<()>) -> Self {
        Self(Some((canonical_path, thread)))
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let mut closing = closing();
        closing.retain(|(_, thread)| !thread.is_finished());
        closing.extend(self.0.take());
    }
}

/// Blocks while a stopped member of this process still writes to this directory.
pub(super) fn wait_for(canonical_path: &Path) {
    let threads = Vec::from_iter(closing().extract_if(.., |(path, _)| path == canonical_path));
    // A panic on a thread has been printed already.
    threads.into_iter().for_each(|(_, thread)| _ = thread.join());
}
