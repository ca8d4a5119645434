//! What the applications did and saw, in the order that it happened.

use std::collections::BTreeSet;
use std::fmt;

use ordercast_protocol::{GroupId, Halt, Level, Name, Office, Run, Time, View};

/// A message's number among all that were accepted in a run.
pub(super) type Id = usize;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Sent(Id),
    Delivered {
        id: Id,
        run: Run,
        seq: u64,
        position: Option<u64>,
        own: bool,
    },
    Unconfirmed(Id),
    Unsettled(Id),
    /// An event held bytes that no application made.
    Garbled,
    Snapshot {
        position: Option<u64>,
        state: Vec<Id>,
    },
    View(View),
    /// The founding state that its own stands on, as of the view that follows.
    Basis(u8),
    /// The highest level that the process allows from now on.
    Allows(Level),
    Level(Level),
    Excluded,
    Regrouped(GroupId),
    Halted(Halt),
    /// Its request that a member have an office has been accepted.
    Appoints(Name, Office),
    BarrierAsked,
    Barrier,
    Left,
    /// Something that the plan did, for the transcript alone.
    Note(String),
}

/// One process, from its start to its crash or leave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Process {
    pub(super) name: Name,
    /// The first group in which it had events.
    pub(super) group: Option<GroupId>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) processes: Vec<Process>,
    /// Each with the index of its process.
    pub(super) steps: Vec<(Time, usize, Step)>,
    /// The processes that were running at the end, if the group had settled.
    pub(super) survivors: Vec<usize>,
    /// The groups that took over from another, and so deliver messages that were sent in that.
    pub(super) successors: BTreeSet<GroupId>,
    /// The messages that asked for causal order only.
    pub(super) causal_only: BTreeSet<Id>,
    /// When a member of one group reached a member of another, with no fault in the network.
    pub(super) meetings: Vec<(Time, [GroupId; 2])>,
    /// A process that founded a group, and a member of another that had long been able to reach it.
    pub(super) needless_founding: Option<(usize, usize)>,
}

impl Record {
    /// A name such as `b#4`, which tells the processes of one member apart.
    pub(super) fn label(&self, process: usize) -> String {
        format!("{}#{process}", self.processes[process].name)
    }

    pub(super) fn count(&self, is_counted: impl Fn(&Step) -> bool) -> usize {
        self.steps.iter().filter(|(_, _, step)| is_counted(step)).count()
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, process, step) in &self.steps {
            write!(f, "{:10.6} {} ", at.since(Time::ZERO).as_secs_f64(), self.label(*process))?;
            match step {
                Step::Note(note) => writeln!(f, "{note}"),
                Step::Snapshot { state, .. } => writeln!(f, "Snapshot of {} messages", state.len()),
                Step::View(view) => {
                    let members = view.members.iter().map(|m| (&m.name, m.incarnation.0));
                    write!(f, "View {} {:?}", view.id, members.collect::<Vec<_>>())?;
                    view.observers
                        .iter()
                        .try_for_each(|it| write!(f, " +{}/{}", it.name, it.incarnation.0))?;
                    writeln!(f)
                }
                Step::Delivered { id, run, seq, position, .. } => {
                    writeln!(f, "Delivered({id}), number {seq} of {}, at {position:?}", run.name)
                }
                step => writeln!(f, "{step:?}"),
            }?;
        }
        Ok(())
    }
}
