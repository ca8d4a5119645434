//! A member that sends most messages under a key, and repeats some that it has seen delivered.
//!
//! A repeat has bytes that no application knows, so the campaign's own checker fails if any member
//! delivers one. The same checker sees that repeats leave no gap in the positions or the numbers.

use std::{cell::Cell, collections::VecDeque};

use bytes::Bytes;
use ordercast_protocol::{Delivery, Event, Group, Run, SendError, keys::MessageKey};

thread_local! {
    /// How many repeats on this thread have come back with the position of their first message.
    pub(crate) static ANSWERED: Cell<usize> = const { Cell::new(0) };
}

const MARK: u8 = 0xff;

#[derive(Debug, Default)]
pub(crate) struct Keying {
    /// The key and the position of each keyed message that is sure to be in this member's history.
    seen: Vec<(MessageKey, u64)>,
    /// The positions that the repeats under way must come back with.
    awaited: VecDeque<u64>,
}

fn id(payload: &[u8]) -> u32 {
    u32::from_le_bytes(*payload.first_chunk().unwrap())
}

fn key(payload: &[u8]) -> Option<MessageKey> {
    let id = id(payload);
    (!id.is_multiple_of(4)).then(|| MessageKey::new(u128::from(id).to_le_bytes(), id))
}

fn is_repeat(payload: &[u8]) -> bool {
    id(payload) == u32::MAX
}

impl Keying {
    pub(crate) fn send(
        &mut self,
        layer: &mut impl Group<Payload = Bytes>,
        payload: Bytes,
    ) -> Result<(), SendError<Bytes>> {
        let choice = id(&payload) as usize * 7919;
        if let Some(&(key, position)) = self.seen.get(choice % (2 * self.seen.len() + 1))
            && layer.broadcast_keyed(key, vec![MARK; payload.len()].into()).is_ok()
        {
            self.awaited.push_back(position);
        }
        match key(&payload) {
            Some(key) => layer.broadcast_keyed(key, payload),
            None => layer.broadcast(payload),
        }
    }

    /// Returns whether `event` concerns a repeat, and so is not for the application.
    pub(crate) fn take(&mut self, event: &Event<Bytes, Run>) -> bool {
        match event {
            Event::Deliver(Delivery { payload, position: Some(position), .. }) => {
                self.seen.extend(key(payload).zip(Some(*position)));
            }
            Event::Repeated(repeat) => {
                assert_eq!(
                    (Some(repeat.position), repeat.is_same),
                    (self.awaited.pop_front(), true)
                );
                ANSWERED.set(ANSWERED.get() + 1);
                return true;
            }
            Event::Unconfirmed(payload) if is_repeat(payload) => {
                return self.awaited.pop_front().is_some();
            }
            Event::Unsettled(payload) => return is_repeat(payload),
            Event::Excluded | Event::Regrouped(_) => self.seen.clear(),
            _ => {}
        }
        false
    }
}
