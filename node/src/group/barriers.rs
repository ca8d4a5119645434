//! The callers that wait for barriers, which pass in the order that they were asked for.

use std::collections::VecDeque;

use tokio::sync::oneshot;

#[derive(Debug, Default)]
pub(super) struct Barriers {
    asked: u64,
    passed: u64,
    /// Each with the number of its barrier, from 1.
    waiters: VecDeque<(u64, oneshot::Sender<bool>)>,
}

impl Barriers {
    /// Gives the barrier's number.
    pub(super) fn push(&mut self, waiter: oneshot::Sender<bool>) -> u64 {
        // Without a majority none passes, and callers that time out and ask again would pile up.
        if self.waiters.len() == self.waiters.capacity() {
            self.waiters.retain(|(_, waiter)| !waiter.is_closed());
            self.waiters.reserve(self.waiters.len());
        }
        self.asked += 1;
        self.waiters.push_back((self.asked, waiter));
        self.asked
    }

    /// The application has handled everything before the oldest barrier that had not passed.
    pub(super) fn pass(&mut self) {
        self.passed = self.asked.min(self.passed + 1);
    }

    /// The driver calls this, since waking each caller from another thread would cost a system call,
    /// and keep their next calls from sharing a round.
    pub(super) fn answer_passed(&mut self) {
        while let Some((_, waiter)) =
            self.waiters.pop_front_if(|(number, _)| *number <= self.passed)
        {
            _ = waiter.send(true);
        }
    }

    /// Answers those that have passed, and lets the others know that theirs never will.
    pub(super) fn close(&mut self) {
        self.answer_passed();
        self.waiters.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_that_gave_up_take_no_room_and_their_barriers_answer_no_other() {
        let mut barriers = Barriers::default();
        let mut ask = || {
            let (waiter, answer) = oneshot::channel();
            barriers.push(waiter);
            answer
        };
        let mut first = ask();
        (0..1000).for_each(|_| drop(ask()));
        let mut last = ask();
        assert!(barriers.waiters.capacity() < 16);

        (0..1001).for_each(|_| barriers.pass());
        barriers.answer_passed();
        assert_eq!(first.try_recv(), Ok(true));
        assert_eq!(last.try_recv(), Err(oneshot::error::TryRecvError::Empty));
        barriers.pass();
        barriers.answer_passed();
        assert_eq!(last.try_recv(), Ok(true));
    }
}
