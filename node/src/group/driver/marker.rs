//! The file that says that a member has been in a group, and so must never found another.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::task::{JoinHandle, spawn_blocking};

use crate::RecvError;

const TEXT: &str = "This member has been in a group. It founds no other while this file exists.\n";

/// Such a file, which is still to be written.
pub(crate) struct Marker {
    path: PathBuf,
    writing: Option<JoinHandle<io::Result<()>>>,
}

impl Marker {
    /// Gives `None` if the file exists. Otherwise this proves that it can be written, so that a
    /// wrong path fails the start, and not a group that has just formed.
    pub(crate) async fn unless_present(path: PathBuf) -> io::Result<Option<Self>> {
        let probe = move || {
            if path.try_exists()? {
                return Ok(None);
            }
            let mut trial = path.clone().into_os_string();
            trial.push(".trial");
            File::create(&trial).and_then(|_| fs::remove_file(&trial))?;
            Ok(Some(Self { path, writing: None }))
        };
        spawn_blocking(probe).await?
    }

    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), RecvError>> {
        let writing = self.writing.get_or_insert_with(|| {
            let path = self.path.clone();
            spawn_blocking(move || write(&path))
        });
        let written = ready!(Pin::new(writing).poll(cx)).map_err(io::Error::from).flatten();
        Poll::Ready(
            written.map_err(|cause| RecvError::FoundOnce { path: self.path.clone(), cause }),
        )
    }
}

fn write(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = File::create(&path)?;
    // Nobody has been told of the group yet, so a full disk must not forbid the next attempt.
    let written = file.write_all(TEXT.as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(&path))?;
    // A new name lasts only once its directory is synced, which Windows has no call for.
    match path.parent().filter(|_| cfg!(unix)).map(File::open) {
        Some(Ok(directory)) => directory.sync_all(),
        // A directory may allow new files, and yet no reading.
        Some(Err(error)) if error.kind() != io::ErrorKind::PermissionDenied => Err(error),
        _ => Ok(()),
    }
}
