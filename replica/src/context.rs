use std::time::Duration;

use ordercast_protocol::{Name, View};

use crate::{Timestamp, timers::Timers};

/// Where in the order a [`Machine`](crate::Machine) is. Every member sees the same there.
#[derive(Debug)]
pub struct Context<'a> {
    pub(crate) position: u64,
    pub(crate) sender: Option<&'a Name>,
    pub(crate) view: &'a View,
    pub(crate) time: Timestamp,
    pub(crate) version: u32,
    pub(crate) timers: &'a mut Timers,
}

impl Context<'_> {
    /// The position of the message that is being applied. Each command has a higher one than the
    /// last, so it serves as a fencing token. Timers share that of the message that made them due.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The member that sent the command, or `None` for a timer, a view or an upgrade.
    pub fn sender(&self) -> Option<&Name> {
        self.sender
    }

    /// The members of the group. It lists no observers.
    pub fn view(&self) -> &View {
        self.view
    }

    /// The agreed time, which follows the members' clocks and never goes back.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// The group's application version.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Has [`on_timer`](crate::Machine::on_timer) called with `key` once the agreed time has advanced
    /// by `after`, and before any command of that time or later. It replaces a timer with that key.
    ///
    /// Timers are part of every snapshot, so the machine need not set them again in `restore`.
    pub fn set_timer(&mut self, key: u64, after: Duration) {
        // A timer that sets itself again at once must still let the order move on.
        self.timers.set(key, self.time + after.max(Duration::from_micros(1)));
    }

    /// Forgets the timer with this key, if there is one.
    pub fn cancel_timer(&mut self, key: u64) {
        self.timers.cancel(key);
    }
}
