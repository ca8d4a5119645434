//! Standard output, as JSON Lines or as text.

use std::{fmt::Display, io::Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use tokio::io::{AsyncWriteExt, Stdout};

use super::{Failure, Outcome};

const BATCH_BYTES: usize = 256 * 1024;

/// Prints a line at once. This blocks, so a running member uses [`Output`] instead.
pub(crate) fn print(line: impl Display) -> Outcome {
    writeln!(std::io::stdout(), "{line}").map_err(Failure::output)
}

/// Events on their way out. Another thread writes them, so a slow reader stalls no heartbeat.
#[derive(Debug)]
pub(crate) struct Output {
    stdout: Stdout,
    batch: Vec<u8>,
    written: usize,
}

impl Output {
    pub(crate) fn stdout() -> Self {
        Self { stdout: tokio::io::stdout(), batch: Vec::new(), written: 0 }
    }

    /// Adds an event. Call [`flush`](Self::flush) when no more are ready, or when full.
    pub(crate) fn push(&mut self, event: &impl Serialize) {
        serde_json::to_writer(&mut self.batch, event).expect("events have only text as keys");
        self.batch.push(b'\n');
    }

    pub(crate) fn is_full(&self) -> bool {
        self.batch.len() >= BATCH_BYTES
    }

    /// Waits until every event is written. Cancel-safe.
    pub(crate) async fn flush(&mut self) -> Outcome {
        while self.written < self.batch.len() {
            let rest = &self.batch[self.written..];
            self.written += self.stdout.write(rest).await.map_err(Failure::output)?;
        }
        self.batch.clear();
        self.batch.shrink_to(2 * BATCH_BYTES);
        self.written = 0;
        self.stdout.flush().await.map_err(Failure::output)
    }
}

/// A payload as a field of an event, for `#[serde(flatten)]`.
#[derive(Debug, Serialize)]
pub(crate) enum Data<'a> {
    #[serde(rename = "data")]
    Text(&'a str),
    #[serde(rename = "data_base64")]
    Base64(String),
}

impl<'a> Data<'a> {
    pub(crate) fn new(payload: &'a [u8]) -> Self {
        str::from_utf8(payload)
            .map_or_else(|_| Self::Base64(BASE64_STANDARD.encode(payload)), Self::Text)
    }
}
