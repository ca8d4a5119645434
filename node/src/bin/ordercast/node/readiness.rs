//! Finds the place of `ready` among the events: after all that the member had to catch up on.

use std::{future::pending, pin::Pin};

use ordercast::{Event, Sender};

pub(super) struct Readiness<'a> {
    sender: &'a Sender<()>,
    state: State<'a>,
    delivered: u64,
    has_view: bool,
}

enum State<'a> {
    Asking(Pin<Box<dyn Future<Output = u64> + 'a>>),
    /// The member is ready, and had made this many deliveries when it said so.
    DueAfter(u64),
    Told,
}

impl<'a> Readiness<'a> {
    pub(super) fn new(sender: &'a Sender<()>) -> Self {
        Self { sender, state: ask(sender), delivered: 0, has_view: false }
    }

    pub(super) fn is_asking(&self) -> bool {
        matches!(self.state, State::Asking(_))
    }

    /// Waits for the member's answer. Cancel-safe.
    pub(super) async fn hear(&mut self) {
        if let State::Asking(answer) = &mut self.state {
            self.state = State::DueAfter(answer.await);
        }
    }

    pub(super) fn note<T>(&mut self, event: &Event<T>) {
        match event {
            Event::Deliver(_) => self.delivered += 1,
            Event::View(_) => self.has_view = true,
            Event::Excluded => (self.state, self.has_view) = (ask(self.sender), false),
            _ => {}
        }
    }

    /// Whether to print `ready` now.
    pub(super) fn take_due(&mut self) -> bool {
        let is_due = matches!(self.state, State::DueAfter(count) if count <= self.delivered)
            && self.has_view;
        if is_due {
            self.state = State::Told;
        }
        is_due
    }
}

fn ask(sender: &Sender<()>) -> State<'_> {
    State::Asking(Box::pin(async {
        if sender.ready().await.is_ok()
            && let Ok(status) = sender.status().await
        {
            return status.delivered;
        }
        pending().await
    }))
}
