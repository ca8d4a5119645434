//! Checkers for a fixed group. They see only what applications saw, and know nothing of the layers.

use std::collections::HashSet;
use std::fmt;

use ordercast_protocol::{MemberId, Payload};

/// A test message, which says who sent it so that a layer's own account can be checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Probe {
    sender: MemberId,
    number: u32,
    size: u32,
}

impl Probe {
    /// Who sent it.
    pub fn sender(self) -> MemberId {
        self.sender
    }

    /// Its number among the sender's messages, from 1.
    pub fn number(self) -> u32 {
        self.number
    }
}

impl Payload for Probe {
    fn size(&self) -> usize {
        self.size as usize
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.sender.0, self.number)
    }
}

/// A broken guarantee.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text names its fields")]
pub enum Violation {
    /// A member delivered what nobody sent.
    #[error("{member} delivered {message}, which was never sent")]
    Invented { member: MemberId, message: Probe },
    /// A member delivered a message twice.
    #[error("{member} delivered {message} twice")]
    Repeated { member: MemberId, message: Probe },
    /// A sender's order was not kept.
    #[error("{member} delivered {message} out of its sender's order")]
    SenderOrder { member: MemberId, message: Probe },
    /// An effect came before its cause.
    #[error("{member} delivered {message} before its cause {cause}")]
    CausalOrder { member: MemberId, message: Probe, cause: Probe },
    /// Positions do not count from 1 without gaps.
    #[error("{member} delivered {message} at position {position}, not at the next one")]
    Position { member: MemberId, message: Probe, position: u64 },
    /// Two members put different messages at one position.
    #[error(transparent)]
    Disagreement(#[from] Disagreement),
    /// A survivor lacks what a survivor sent or delivered.
    #[error("{member} never delivered {message}")]
    Undelivered { member: MemberId, message: Probe },
}

/// Two logs of which neither is a prefix of the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("logs {} and {} differ at position {position}", logs.0, logs.1)]
#[non_exhaustive]
pub struct Disagreement {
    /// The two logs, by index.
    pub logs: (usize, usize),
    /// Where they first differ, from 1.
    pub position: usize,
}

/// Checks that of any two logs, one is a prefix of the other.
///
/// # Errors
/// Two logs differ at a position that both have.
pub fn check_agreement<T: PartialEq>(logs: &[impl AsRef<[T]>]) -> Result<(), Disagreement> {
    // All pairs agree exactly when all are prefixes of the longest. The first would not do.
    let logs = || logs.iter().map(AsRef::as_ref).enumerate();
    let Some((longest, reference)) = logs().max_by_key(|(_, log)| log.len()) else {
        return Ok(());
    };
    logs().try_for_each(|(index, log)| match log.iter().zip(reference).position(|(a, b)| a != b) {
        Some(at) => Err(Disagreement { logs: (index, longest), position: at + 1 }),
        None => Ok(()),
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Sent(Probe),
    Saw(Probe),
    Delivered(Probe, Option<u64>),
}

/// What each member of a fixed group sent and delivered, in its own order.
///
/// Each check returns the first [`Violation`] that it finds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct History {
    steps: Vec<Vec<Step>>,
    sent: Vec<u32>,
}

impl History {
    /// An empty history.
    pub fn new(members: usize) -> Self {
        Self { steps: vec![Vec::new(); members], sent: vec![0; members] }
    }

    /// Offers `sender`'s next message to `broadcast`, and records it if that returns true.
    pub fn send(
        &mut self,
        sender: MemberId,
        size: u32,
        broadcast: impl FnOnce(Probe) -> bool,
    ) -> Option<Probe> {
        let probe = Probe { sender, number: self.sent[sender.index()] + 1, size };
        broadcast(probe).then(|| {
            self.sent[sender.index()] += 1;
            self.steps[sender.index()].push(Step::Sent(probe));
            probe
        })
    }

    /// Records that `member` saw a message early, which makes it a cause of what it sends next.
    pub fn saw(&mut self, member: MemberId, message: Probe) {
        self.steps[member.index()].push(Step::Saw(message));
    }

    /// Records a delivery.
    pub fn delivered(&mut self, member: MemberId, message: Probe, position: Option<u64>) {
        self.steps[member.index()].push(Step::Delivered(message, position));
    }

    /// What `member` delivered, in order.
    pub fn log(&self, member: MemberId) -> impl Iterator<Item = Probe> {
        self.steps[member.index()].iter().filter_map(|step| match *step {
            Step::Delivered(message, _) => Some(message),
            _ => None,
        })
    }

    /// No member delivers a message twice, or one that was never sent.
    pub fn check_exactly_once(&self) -> Result<(), Violation> {
        let sent: HashSet<Probe> = self.members().flat_map(|member| self.sends(member)).collect();
        for member in self.members() {
            let mut delivered = HashSet::new();
            for message in self.log(member) {
                if !sent.contains(&message) {
                    return Err(Violation::Invented { member, message });
                }
                if !delivered.insert(message) {
                    return Err(Violation::Repeated { member, message });
                }
            }
        }
        Ok(())
    }

    /// Every member delivers a prefix of each sender's messages.
    pub fn check_fifo(&self) -> Result<(), Violation> {
        for member in self.members() {
            let mut unread: Vec<_> = self.members().map(|sender| self.sends(sender)).collect();
            let mut is_next = |message: &Probe| {
                unread.get_mut(message.sender.index()).and_then(Iterator::next) == Some(*message)
            };
            if let Some(message) = self.log(member).find(|message| !is_next(message)) {
                return Err(Violation::SenderOrder { member, message });
            }
        }
        Ok(())
    }

    /// Before a message, every member delivers all that its sender had sent, seen or delivered.
    /// Causes of causes follow by induction.
    pub fn check_causal(&self) -> Result<(), Violation> {
        for member in self.members() {
            let mut delivered = HashSet::new();
            let mut unchecked: Vec<_> = self.steps.iter().map(|steps| steps.iter()).collect();
            for message in self.log(member) {
                let past = unchecked.get_mut(message.sender.index()).into_iter().flatten();
                for step in past.take_while(|&&step| step != Step::Sent(message)) {
                    let (Step::Sent(cause) | Step::Saw(cause) | Step::Delivered(cause, _)) = *step;
                    if !delivered.contains(&cause) {
                        return Err(Violation::CausalOrder { member, message, cause });
                    }
                }
                delivered.insert(message);
            }
        }
        Ok(())
    }

    /// Positions count from 1 without gaps, and all members agree on them, crashed ones too.
    /// Messages that no member gave a position are left out.
    pub fn check_agreement(&self) -> Result<(), Violation> {
        let mut logs = Vec::new();
        for (member, steps) in self.members().zip(&self.steps) {
            let mut log = Vec::new();
            for step in steps {
                if let Step::Delivered(message, Some(position)) = *step {
                    log.push(message);
                    if position != log.len() as u64 {
                        return Err(Violation::Position { member, message, position });
                    }
                }
            }
            logs.push(log);
        }
        Ok(check_agreement(&logs)?)
    }

    /// Every survivor has delivered all that any survivor sent or delivered.
    pub fn check_complete(&self, survivors: &[MemberId]) -> Result<(), Violation> {
        let due =
            || survivors.iter().flat_map(|&member| self.sends(member).chain(self.log(member)));
        survivors.iter().try_for_each(|&member| {
            let delivered: HashSet<Probe> = self.log(member).collect();
            let missing = due().find(|message| !delivered.contains(message));
            missing.map_or(Ok(()), |message| Err(Violation::Undelivered { member, message }))
        })
    }

    fn members(&self) -> impl Iterator<Item = MemberId> + use<> {
        (0..self.steps.len() as u16).map(MemberId)
    }

    fn sends(&self, member: MemberId) -> impl Iterator<Item = Probe> {
        self.steps[member.index()].iter().filter_map(|step| match *step {
            Step::Sent(message) => Some(message),
            _ => None,
        })
    }
}
