//! The side that is behind. It asks for each page, so it sets the pace and repairs its own losses.
//!
//! Only a page tells where the next one starts. So the store is cut into *spans*, each with a
//! cursor and at most one open request, and the window says how many spans advance at once.

use std::time::Duration;

use ordercast_protocol::Time;

use super::{
    Fetch, Message, Page, Sample, Token,
    window::{MAX_PAGES, Window},
};
use crate::{
    Config,
    outbox::{Class, Outbox},
    store::Store,
    table::Prefix,
    wire::{Address, Item},
};

/// Repair periods without a page, after which anti-entropy resumes and another donor may take over.
const STALLED_PERIODS: u32 = 3;
/// Repair periods without a page, after which the catch-up ends.
const ABANDONED_PERIODS: u32 = 15;
/// Repair periods that are left to anti-entropy between two catch-ups.
const REST_PERIODS: u32 = 3;
/// The fewest keys in a span, on average. Shorter spans would not fill their pages.
const SPAN_KEYS: u64 = 128;

/// Prefixes that are still to be fetched.
#[derive(Debug)]
struct Span {
    first: Prefix,
    last: Prefix,
    /// When its open request counts as lost.
    due: Option<Time>,
}

#[derive(Debug)]
struct Transfer<A> {
    donor: A,
    token: Token,
    window: Window,
    spans: Vec<Span>,
    /// When the donor was chosen, or its last page came.
    heard: Time,
    /// When the transfer began, or the last page of any donor came.
    advanced: Time,
    keys_before: usize,
}

#[derive(Debug)]
pub(crate) struct Fetcher<A> {
    transfer: Option<Transfer<A>>,
    rests_until: Time,
}

impl<A: Address> Fetcher<A> {
    pub(crate) fn new() -> Self {
        Self { transfer: None, rests_until: Time::ZERO }
    }

    /// Whether pages are coming, so that pulling by digests would fetch the same entries again.
    pub(crate) fn is_active(&self, now: Time, config: &Config) -> bool {
        let patience = config.repair_period * STALLED_PERIODS;
        self.transfer.as_ref().is_some_and(|it| now.since(it.heard) < patience)
    }

    /// Starts a transfer from the sample's sender, or moves a stalled one there, if that is worthwhile.
    pub(crate) fn take_sample<V>(
        &mut self,
        now: Time,
        config: &Config,
        store: &Store<V>,
        from: &A,
        sample: &Sample,
    ) {
        if self.is_active(now, config) || now < self.rests_until {
            return;
        }
        let window = Window::new(config);
        match &mut self.transfer {
            None if sample.is_far_ahead_of(store) => {
                self.transfer = Some(Transfer {
                    donor: from.clone(),
                    token: Token::default(),
                    window,
                    spans: cut(sample.keys),
                    heard: now,
                    advanced: now,
                    keys_before: store.table.len(),
                });
            }
            Some(transfer) if sample.lacked_by(store) > 0 => {
                (transfer.donor, transfer.window, transfer.heard) = (from.clone(), window, now);
                transfer.forget_requests();
            }
            _ => {}
        }
    }

    pub(crate) fn take_retry(&mut self, from: &A, token: Token) {
        if let Some(transfer) = self.transfer_from(from).filter(|it| it.token != token) {
            transfer.token = token;
            transfer.forget_requests();
        }
    }

    /// Notes a page whose entries have been merged.
    pub(crate) fn take_page(&mut self, now: Time, from: &A, page: &Page) {
        let Some(transfer) = self.transfer_from(from) else { return };
        let Some(index) = transfer.spans.iter().position(|it| it.first == page.first) else {
            return;
        };
        let asked = Duration::from_micros(page.asked_micros);
        transfer.window.answered(now.since(Time::ZERO).saturating_sub(asked));
        (transfer.heard, transfer.advanced) = (now, now);
        let span = &mut transfer.spans[index];
        if page.last < span.last {
            (span.first, span.due) = (page.last + 1, None);
        } else {
            transfer.spans.remove(index);
        }
    }

    /// Fills the window with requests, or ends the transfer. The store has `keys` now.
    pub(crate) fn advance(
        &mut self,
        now: Time,
        config: &Config,
        keys: usize,
        outbox: &mut Outbox<A>,
    ) {
        let Some(transfer) = &mut self.transfer else { return };
        let is_abandoned = now.since(transfer.advanced) >= config.repair_period * ABANDONED_PERIODS;
        if !transfer.spans.is_empty() && !is_abandoned {
            return transfer.ask(now, outbox);
        }
        // Catch-ups must not keep anti-entropy from pulling for ever. Those that double the store
        // cannot go on for long, and the donor of one may itself have been far behind.
        if keys <= 2 * transfer.keys_before {
            self.rests_until = now + config.repair_period * REST_PERIODS;
        }
        self.transfer = None;
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.transfer.as_ref()?.spans.iter().filter_map(|span| span.due).min()
    }

    fn transfer_from(&mut self, peer: &A) -> Option<&mut Transfer<A>> {
        self.transfer.as_mut().filter(|transfer| transfer.donor == *peer)
    }
}

impl<A: Address> Transfer<A> {
    fn forget_requests(&mut self) {
        self.spans.iter_mut().for_each(|span| span.due = None);
    }

    /// The earliest spans go first. What has come is then one range, whose digest matches a peer's.
    fn ask(&mut self, now: Time, outbox: &mut Outbox<A>) {
        let mut open = 0;
        for span in &mut self.spans {
            if span.due.take_if(|due| *due <= now).is_some() {
                self.window.lost();
            }
            open += usize::from(span.due.is_some());
        }
        // Waiting as long as the donor has been silent backs off exponentially.
        let due = now + self.window.timeout().max(now.since(self.heard));
        let sent_micros = now.since(Time::ZERO).as_micros() as u64;
        let idle = self.spans.iter_mut().filter(|span| span.due.is_none());
        for span in idle.take(self.window.pages().saturating_sub(open)) {
            let fetch =
                Fetch { token: self.token, first: span.first, last: span.last, sent_micros };
            // A request that finds the queue full is counted as shed, and repeated like a lost one.
            outbox.push(Class::Control, &self.donor, &Item::CatchUp(Message::Fetch(fetch)));
            span.due = Some(due);
        }
    }
}

/// Equal spans that cover a store of so many `keys`.
fn cut(keys: u64) -> Vec<Span> {
    let count = (keys / SPAN_KEYS).clamp(1, MAX_PAGES.into());
    let start = |index: u64| (index << Prefix::BITS) / count;
    let span = |index| Span {
        first: start(index) as Prefix,
        last: (start(index + 1) - 1) as Prefix,
        due: None,
    };
    (0..count).map(span).collect()
}
