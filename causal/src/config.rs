use std::time::Duration;

/// Limits and timing for a fixed group. Give every member the same.
///
/// No limit can stall a group: an empty buffer, window or packet admits one message of any size.
/// Once a layer has been [told the round trip](ordercast_protocol::Stack::set_round_trip), the bytes of
/// its buffer and window [grow with the path](ordercast_protocol::flow), and so do its waits.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Config {
    pub(crate) buffer: Load,
    group_buffer_bytes: usize,
    pub(crate) window: Load,
    pub(crate) packet: Load,
    pub(crate) max_message_bytes: usize,
    pub(crate) ack_delay: Duration,
    pub(crate) retry: Duration,
    pub(crate) safe: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            buffer: Load { messages: 4096, bytes: 2 << 20 },
            group_buffer_bytes: usize::MAX,
            window: Load { messages: 2048, bytes: 1 << 20 },
            packet: Load { messages: 256, bytes: 64 << 10 },
            max_message_bytes: 16 << 20,
            ack_delay: Duration::from_millis(2),
            retry: Duration::from_millis(25),
            safe: false,
        }
    }
}

impl Config {
    /// How much a member may have sent that some member's application has not yet taken. Sends
    /// beyond it are refused. The default is 4,096 messages and 2 MiB.
    #[must_use]
    pub fn buffer(self, messages: usize, bytes: usize) -> Self {
        Self { buffer: Load { messages, bytes }, ..self }
    }

    /// Lowers each member's [`buffer`](Self::buffer) to its share of `bytes`. Every member handles all
    /// that any has buffered, so the time that the group needs for full buffers otherwise grows with
    /// the square of its size. The default is no limit.
    #[must_use]
    pub fn group_buffer(self, bytes: usize) -> Self {
        Self { group_buffer_bytes: bytes, ..self }
    }

    /// How much may be on its way to one peer unacknowledged. A silent peer fills only its own
    /// window. The default is 2,048 messages and 1 MiB.
    #[must_use]
    pub fn window(self, messages: usize, bytes: usize) -> Self {
        Self { window: Load { messages, bytes }, ..self }
    }

    /// A packet is closed once it holds this much. The default is 256 messages and 64 KiB.
    #[must_use]
    pub fn packet(self, messages: usize, bytes: usize) -> Self {
        Self { packet: Load { messages, bytes }, ..self }
    }

    /// The largest payload accepted. The default is 16 MiB.
    #[must_use]
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        Self { max_message_bytes: bytes, ..self }
    }

    /// How long an acknowledgement waits to cover more, and a gap to fill by itself. The default
    /// is 2 ms.
    #[must_use]
    pub fn ack_delay(self, delay: Duration) -> Self {
        Self { ack_delay: delay, ..self }
    }

    /// How long to wait for an answer before asking again: a little over a round trip, and at
    /// least 1 ms. The wait doubles, up to 16 times this. The default is 25 ms.
    #[must_use]
    pub fn retry(self, wait: Duration) -> Self {
        Self { retry: wait.max(Duration::from_millis(1)), ..self }
    }

    /// Delivers a message only once every member holds it. An order stacked above then delivers
    /// only once every member holds the order too. It costs a round trip, and is off by default.
    #[must_use]
    pub fn safe(self, safe: bool) -> Self {
        Self { safe, ..self }
    }

    pub(crate) fn for_group_of(mut self, members: usize) -> Self {
        self.buffer.bytes = self.buffer.bytes.min(self.group_buffer_bytes / members);
        self
    }
}

/// An amount of traffic, or a limit on one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Load {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl Load {
    pub(crate) fn one(bytes: usize) -> Self {
        Self { messages: 1, bytes }
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.messages += more.messages;
        self.bytes += more.bytes;
    }

    pub(crate) fn remove(&mut self, less: Self) {
        self.messages -= less.messages;
        self.bytes -= less.bytes;
    }

    /// Whether one more message of `bytes` stays within `limit`, or would be the only one.
    pub(crate) fn admits(self, bytes: usize, limit: Self) -> bool {
        self.messages == 0
            || (self.messages < limit.messages && self.bytes.saturating_add(bytes) <= limit.bytes)
    }

    pub(crate) fn reaches(self, limit: Self) -> bool {
        self.messages > 0 && (self.messages >= limit.messages || self.bytes >= limit.bytes)
    }

    pub(crate) fn grown(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.saturating_add(bytes), ..self }
    }

    pub(crate) fn quarter(self) -> Self {
        Self { messages: self.messages / 4, bytes: self.bytes / 4 }
    }
}
