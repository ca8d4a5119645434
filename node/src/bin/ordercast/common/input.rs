//! Lines of input, in bounded memory.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, Stdin};

const CHUNK_BYTES: usize = 64 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Line {
    /// A line without its `\n` or `\r\n`. It need not be UTF-8.
    Text(Bytes),
    /// A line over the limit, which was skipped. Lines count from 1.
    TooLong { number: u64, bytes: usize },
}

/// Splits input into lines, and reads on only when those it holds are taken.
#[derive(Debug)]
pub(crate) struct Lines<R = Stdin> {
    reader: R,
    limit: usize,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    /// How much of the current line was thrown away for being too long.
    skipped: usize,
    number: u64,
    ended: bool,
}

impl Lines {
    pub(crate) fn stdin(limit: usize) -> Self {
        Self::new(tokio::io::stdin(), limit)
    }
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(crate) fn new(reader: R, limit: usize) -> Self {
        let buffer = BytesMut::new();
        Self { reader, limit, buffer, searched: 0, skipped: 0, number: 0, ended: false }
    }

    /// The next line, or `None` at the end of input. Cancel-safe.
    pub(crate) async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                return Ok(Some(self.take(self.searched + offset + 1)));
            }
            if self.ended {
                return Ok((!self.buffer.is_empty()).then(|| self.take(self.buffer.len())));
            }
            if self.buffer.len() > self.limit.saturating_add(BYTE_ORDER_MARK.len() + 1) {
                // The last byte stays, since it may be the `\r` of the line end.
                self.skipped += self.buffer.len() - 1;
                self.buffer.advance(self.buffer.len() - 1);
            }
            self.searched = self.buffer.len();
            self.buffer.reserve(CHUNK_BYTES);
            let mut chunk = (&mut self.reader).take(CHUNK_BYTES as u64);
            self.ended = chunk.read_buf(&mut self.buffer).await? == 0;
        }
    }

    fn take(&mut self, length: usize) -> Line {
        let mut line = self.buffer.split_to(length).freeze();
        self.searched = 0;
        self.number += 1;
        let end = [&b"\r\n"[..], b"\n"].into_iter().find(|end| line.ends_with(end));
        line.truncate(length - end.map_or(0, <[u8]>::len));
        if self.number == 1 && line.starts_with(BYTE_ORDER_MARK) {
            line.advance(BYTE_ORDER_MARK.len());
        }
        match std::mem::take(&mut self.skipped) + line.len() {
            bytes if bytes > self.limit => Line::TooLong { number: self.number, bytes },
            _ => Line::Text(line),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn split(input: &[u8], limit: usize) -> Vec<Line> {
        let (mut lines, mut all) = (Lines::new(input, limit), Vec::new());
        while let Some(line) = lines.next().await.unwrap() {
            all.push(line);
        }
        all
    }

    fn text(line: &'static str) -> Line {
        Line::Text(line.into())
    }

    #[tokio::test]
    async fn line_ends_and_a_leading_byte_order_mark_are_not_content() {
        let lines = split("\u{feff}één\r\n\n\r\na\rb\nlast\r".as_bytes(), 5).await;
        assert_eq!(lines, ["één", "", "", "a\rb", "last\r"].map(text));
    }

    #[tokio::test]
    async fn a_long_line_is_measured_and_skipped_wherever_the_chunks_end() {
        for bytes in [4, CHUNK_BYTES - 1, CHUNK_BYTES, 3 * CHUNK_BYTES + 7] {
            let input = "x".repeat(bytes) + "\r\nabc\r\n" + &"y".repeat(bytes);
            let long = |number| Line::TooLong { number, bytes };
            assert_eq!(split(input.as_bytes(), 3).await, [long(1), text("abc"), long(3)]);
        }
    }
}
