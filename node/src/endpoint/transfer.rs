//! A reply to an operator that is followed by any amount of data: frames of bytes, and then an empty
//! one. The endpoint's task has no part in it once it has begun.

use std::{io, time::Duration};

use bytes::{Bytes, BytesMut};
use tokio::time::timeout;

use super::{connection::Connection, limits, wire::Answer};

/// How long either side waits for the other to move one frame.
const PATIENCE: Duration = Duration::from_secs(30);

/// The member's end. Any runtime may drive it, while the endpoint's is running.
pub(crate) struct Upload(Connection);

/// The operator's end.
pub(crate) struct Download(Connection);

impl Upload {
    pub(super) async fn begin(connection: Connection, reply: Bytes) -> io::Result<Self> {
        let (wire, mut upload) = (connection.wire, Self(connection));
        upload.write(|to| wire.write_answer(&Answer::Reply(reply), to)).await?;
        Ok(upload)
    }

    /// An empty `chunk` ends the data.
    pub(crate) async fn send(&mut self, chunk: &[u8]) -> io::Result<()> {
        let copy = |to: &mut BytesMut| {
            to.extend_from_slice(chunk);
            Ok(())
        };
        self.write(copy).await
    }

    async fn write(
        &mut self,
        frame: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> io::Result<()> {
        in_time(self.0.write(frame), "the caller has stopped reading").await
    }
}

impl Download {
    pub(super) fn new(connection: Connection) -> Self {
        Self(connection)
    }

    /// `None` at the end of the data.
    pub(crate) async fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        let read = self.0.read(limits::FRAME_BYTES, |frame| Ok(Bytes::copy_from_slice(frame)));
        let chunk = in_time(read, "it has stopped sending").await?;
        Ok((!chunk.is_empty()).then_some(chunk))
    }
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>, lapse: &str) -> io::Result<T> {
    timeout(PATIENCE, step).await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, lapse))?
}
