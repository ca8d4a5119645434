//! A backup that is still arriving. It takes its name only once it is whole, checked and durable.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use bytes::{Buf, Bytes};
use tempfile::TempPath;
use tokio::{
    sync::mpsc,
    task::{JoinHandle, spawn_blocking},
};

use super::{Backup, BackupError, BackupFault, Progress, Stage, format::Reader};
use crate::datadir::directory::sync_parent;

const QUEUED_CHUNKS: usize = 4;
/// One sync of a whole backup would hold up the syncs of a member that has the same disk.
const SYNC_BYTES: usize = 4 << 20;

/// Dropping it deletes what has arrived.
#[derive(Debug)]
pub(crate) struct Draft {
    /// As the caller named it, and with its links followed.
    file: PathBuf,
    destination: PathBuf,
    temporary: TempPath,
    chunks: mpsc::Sender<Bytes>,
    saving: JoinHandle<Result<Backup, BackupFault>>,
}

impl Draft {
    pub(crate) async fn create(
        file: &Path,
        mut progress: impl FnMut(Progress) + Send + 'static,
    ) -> Result<Self, BackupError> {
        let file = file.to_owned();
        let (destination, copy, temporary) = blocking(&file, create_beside).await?;
        let (chunks, arriving) = mpsc::channel(QUEUED_CHUNKS);
        let saving = spawn_blocking(move || {
            let mut input = Saved { arriving, rest: Bytes::new(), copy, unsynced: 0 };
            let (backup, _) = Reader::open(&mut input, Stage::Copying, &mut progress)?.finish()?;
            input.copy.sync_all()?;
            Ok(backup)
        });
        Ok(Self { file, destination, temporary, chunks, saving })
    }

    /// Returns false if saving has failed, and [`finish`](Self::finish) then says why.
    pub(crate) async fn push(&self, chunk: Bytes) -> bool {
        self.chunks.send(chunk).await.is_ok()
    }

    pub(crate) async fn finish(self) -> Result<Backup, BackupError> {
        let Self { file, destination, temporary, chunks, saving } = self;
        drop(chunks);
        let saved = saving.await.unwrap_or_else(|stopped| Err(io::Error::from(stopped).into()));
        let backup = saved.map_err(|fault| BackupError::new(&file, fault))?;
        let publish = move |_: &Path| {
            temporary.persist(&destination)?;
            sync_parent(&destination)
        };
        blocking(&file, publish).await.map(|()| backup)
    }
}

async fn blocking<T: Send + 'static>(
    file: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, BackupError> {
    let path = file.to_owned();
    let outcome = spawn_blocking(move || work(&path)).await.map_err(io::Error::from).flatten();
    outcome.map_err(|error| BackupError::new(file, error))
}

/// Where `file` really is, and a temporary file there that only its owner can read.
fn create_beside(file: &Path) -> io::Result<(PathBuf, File, TempPath)> {
    let destination = match fs::metadata(file) {
        Ok(existing) if existing.is_file() => file.canonicalize()?,
        // Renaming would put a file in the place of a device or a pipe.
        Ok(_) => return Err(io::Error::other("it exists, and is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => std::path::absolute(file)?,
        Err(error) => return Err(error),
    };
    let mut builder = tempfile::Builder::new();
    builder.prefix("ordercast-").suffix(".partial");
    let (copy, temporary) =
        builder.tempfile_in(destination.parent().unwrap_or(&destination))?.into_parts();
    Ok((destination, copy, temporary))
}

/// Reads the chunks that arrive, and writes each to `copy`.
struct Saved {
    arriving: mpsc::Receiver<Bytes>,
    rest: Bytes,
    copy: File,
    unsynced: usize,
}

impl Read for Saved {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty()
            && let Some(chunk) = self.arriving.blocking_recv()
        {
            self.copy.write_all(&chunk)?;
            self.unsynced += chunk.len();
            if self.unsynced >= SYNC_BYTES {
                self.copy.sync_data()?;
                self.unsynced = 0;
            }
            self.rest = chunk;
        }
        (&mut self.rest).reader().read(to)
    }
}
