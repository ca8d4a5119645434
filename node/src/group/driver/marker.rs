//! The file that says that a member has been in a group, and so must never found another.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use tokio::task::spawn_blocking;

const TEXT: &str = "This member has been in a group. It founds no other while this file exists.\n";

/// Such a file, which is still to be written.
pub(crate) struct Marker(pub(super) PathBuf);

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
            Ok(Some(Self(path)))
        };
        spawn_blocking(probe).await?
    }

    pub(super) async fn write(&self) -> io::Result<()> {
        let path = std::path::absolute(&self.0)?;
        let write = move || {
            let mut file = File::create(&path)?;
            file.write_all(TEXT.as_bytes()).and_then(|()| file.sync_all())?;
            // A new name lasts only once its directory is synced, which Windows has no call for.
            let directory = path.parent().filter(|_| cfg!(unix));
            match directory.map(File::open) {
                Some(Ok(directory)) => directory.sync_all(),
                // A directory may allow new files, and yet no reading.
                Some(Err(error)) if error.kind() != io::ErrorKind::PermissionDenied => Err(error),
                _ => Ok(()),
            }
        };
        spawn_blocking(write).await?
    }
}
