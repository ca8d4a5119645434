//! What one application did and saw, for the simulator's checkers to judge.

use ordercast_protocol::MemberId;
use ordercast_sim::{History, Probe, Violation};

/// A message: its sender, and its number there.
pub(super) type Tag = (u8, u8);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Log(Vec<Step>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Sent,
    Delivered(Tag, Option<u64>),
}

impl Log {
    pub(super) fn sent(&self) -> u8 {
        self.0.iter().filter(|step| **step == Step::Sent).count() as u8
    }

    pub(super) fn delivered(&self) -> usize {
        self.0.len() - usize::from(self.sent())
    }

    pub(super) fn first_delivered(&self) -> Option<Tag> {
        self.0
            .iter()
            .find_map(|step| if let Step::Delivered(tag, _) = step { Some(*tag) } else { None })
    }

    pub(super) fn note_sent(&mut self) {
        self.0.push(Step::Sent);
    }

    pub(super) fn note_delivered(&mut self, tag: Tag, position: Option<u64>) {
        self.0.push(Step::Delivered(tag, position));
    }
}

/// What a group is held to, besides once-only delivery in each sender's order.
#[derive(Debug, Clone, Default)]
pub(super) struct Promises {
    pub(super) causal: bool,
    /// The survivors also agree with, and deliver all that was delivered by, those that fail.
    pub(super) uniform: bool,
    pub(super) survivors: Vec<usize>,
}

impl Promises {
    /// Checks the logs so far, and if the survivors have `finished`, that they lack nothing.
    pub(super) fn check(&self, logs: &[&Log], finished: bool) -> Result<(), String> {
        let check = || -> Result<(), Violation> {
            let history = self.history(logs);
            history.check_exactly_once()?;
            history.check_fifo()?;
            history.check_agreement()?;
            if self.causal {
                history.check_causal()?;
            }
            if !finished {
                return Ok(());
            }
            let survivors = Vec::from_iter(self.survivors.iter().map(|&it| MemberId(it as u16)));
            history.check_complete(&survivors)?;
            let (member, bound) = (survivors[0], if self.uniform { logs.len() } else { 0 });
            let mut anywhere = (0..bound).flat_map(|it| history.log(MemberId(it as u16)));
            let lost = anywhere.find(|message| history.log(member).all(|own| own != *message));
            lost.map_or(Ok(()), |message| Err(Violation::Undelivered { member, message }))
        };
        check().map_err(|violation| violation.to_string())
    }

    fn history(&self, logs: &[&Log]) -> History {
        let mut history = History::new(logs.len());
        for (index, log) in logs.iter().enumerate() {
            let (member, bound) = (MemberId(index as u16), self.binds(index));
            for step in &log.0 {
                match *step {
                    Step::Sent => drop(history.send(member, 0, |_| true)),
                    Step::Delivered(tag, at) => {
                        history.delivered(member, probe(tag, logs.len()), at.filter(|_| bound));
                    }
                }
            }
        }
        history
    }

    fn binds(&self, member: usize) -> bool {
        self.uniform || self.survivors.contains(&member)
    }
}

fn probe((sender, number): Tag, members: usize) -> Probe {
    let mut history = History::new(members);
    (0..number).filter_map(|_| history.send(MemberId(sender.into()), 0, |_| true)).last().unwrap()
}
