use ordercast_protocol::Time;

/// What happened in a run, for drawing. Nodes are numbered in the order they were first added.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Trace {
    pub(crate) flights: Vec<Flight>,
    pub(crate) notes: Vec<Note>,
}

/// One copy of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Flight {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) sent: Time,
    pub(crate) arrived: Option<Time>,
    pub(crate) label: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Note {
    pub(crate) node: usize,
    pub(crate) at: Time,
    pub(crate) mark: Mark,
    pub(crate) label: String,
}

/// Something that happens at one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// The application sends a message.
    Send,
    /// The application sees a message that has no position yet.
    Early,
    /// The application gets a message. If a drawn packet with the same label arrived earlier, the
    /// time between shows as hold-back.
    Deliver,
    /// A view is installed.
    View,
    /// The node crashes.
    Crash,
}
