//! A seeded fault campaign on real processes that keep a replicated register, job queue, or map and lock.
//!
//! `docs/process-campaign.md` says what it does to them, and what it demands. It needs Linux, where
//! all of 127.0.0.0/8 is loopback.

mod calls;
mod clients;
mod cluster;
pub mod fencing;
pub mod jobs;
pub mod linearizability;
mod member;
mod network;
mod plan;
mod process;
// A link to the example, since a package can hold no path that leaves it.
#[expect(dead_code, reason = "the clients claim their jobs themselves, to time each lease")]
mod queue;
mod record;
mod service;
mod store;

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::{cluster::Cluster, plan::Plan};
pub use self::{member::serve, record::Finding};

/// The kind of group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Mode {
    /// The sequencer, with safe delivery
    Sequencer,
    /// Consensus in memory
    Consensus,
    /// Consensus with data directories
    Durable,
}

/// What the members keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Workload {
    /// A register, as a `StateMachine`
    Register,
    /// The job queue of the example, as a `Machine`
    Queue,
    /// The ready-made map and locks, inside one `Machine`
    Store,
}

/// A deliberate fault in the replica, to show that the campaign finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Defect {
    /// It reads its own copy with no barrier
    SkipsBarrier,
    /// It keeps its own state when it is given the group's
    IgnoresSnapshots,
    /// The queue enqueues a job each time that its id is sent
    IgnoresIds,
    /// The queue or the store ends its leases early
    ShortensLeases,
}

/// Something that a campaign does to its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A process died of SIGKILL.
    Kill,
    /// A process was seen to be stopped by SIGSTOP.
    Freeze,
    /// Cut links held traffic back.
    Partition,
    /// A member was started again with its original command line.
    Restart,
    /// All founders were down, and were started again.
    FoundersRestart,
    /// A new member was started beside a running group.
    Join,
    /// A member left, and exited with success.
    Leave,
    /// A request to remove a member was accepted, and the view changed.
    Remove,
    /// No process was left.
    KillAll,
    /// A group in memory lost its majority, and had survivors.
    LostMajority,
    /// A second group answered beside the first, and stopped when they met.
    RivalGroup,
}

/// One run, from the founding of a group to its calm phase.
#[derive(Debug, Clone)]
pub struct Campaign {
    /// The `process-campaign` binary, which is also the member.
    pub program: PathBuf,
    /// The kind of group.
    pub mode: Mode,
    /// What its members keep.
    pub workload: Workload,
    /// It fixes the steps and their pauses, but not the timing of the processes.
    pub seed: u64,
    /// How many episodes of overlapping faults there are, besides one of each simple kind.
    pub storms: usize,
    /// What is wrong with every replica.
    pub defect: Option<Defect>,
}

/// What a campaign that passed has been through.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// How often each fault took effect.
    pub faults: BTreeMap<Fault, usize>,
    /// Calls that were answered.
    pub answered: usize,
    /// Calls whose outcome is unknown.
    pub unknown: usize,
    /// Founding states that calls were answered from. A durable group has one.
    pub histories: usize,
    /// Jobs that were sent again under their id, for want of an answer.
    pub retries: usize,
    /// Leases that ended, and were followed by another.
    pub ended_leases: usize,
    /// Times that the lock was granted.
    pub grants: usize,
    /// Late writes of earlier holders, which the resource refused.
    pub fenced_writes: usize,
    /// The longest wait, once the faults were undone, until every member answered.
    pub slowest_recovery: Duration,
}

/// A campaign that did not pass.
#[derive(Debug)]
pub struct Failure {
    /// What was run.
    pub campaign: Campaign,
    /// What was wrong.
    pub finding: Finding,
    /// Where the logs and data directories are kept.
    pub directory: Option<PathBuf>,
}

impl Campaign {
    /// Runs the campaign on the calling thread.
    ///
    /// # Errors
    /// The group broke a promise, or a fault was not reached.
    pub fn run(&self) -> Result<Report, Box<Failure>> {
        let failure =
            |finding, directory| Box::new(Failure { campaign: self.clone(), finding, directory });
        let directory = tempfile::Builder::new().prefix("ordercast-campaign-").tempdir();
        let directory = directory.map_err(|error| failure(error.into(), None))?;
        let plan = Plan::draw(self.mode, self.seed, self.storms);
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(Cluster::new(self, &plan, directory.path())?.run())
        };
        run().map_err(|finding| failure(finding, Some(directory.keep())))
    }
}

impl Report {
    /// Counts `other` in.
    pub fn add(&mut self, other: &Self) {
        for (fault, count) in &other.faults {
            *self.faults.entry(*fault).or_default() += count;
        }
        self.answered += other.answered;
        self.unknown += other.unknown;
        self.histories += other.histories;
        self.retries += other.retries;
        self.ended_leases += other.ended_leases;
        self.grants += other.grants;
        self.fenced_writes += other.fenced_writes;
        self.slowest_recovery = self.slowest_recovery.max(other.slowest_recovery);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            faults,
            answered,
            unknown,
            histories,
            retries,
            ended_leases,
            slowest_recovery,
            ..
        } = self;
        write!(f, "{answered} calls answered, {unknown} unknown; histories: {histories}; ")?;
        if retries + ended_leases > 0 {
            write!(f, "{retries} jobs sent again, {ended_leases} leases ended; ")?;
        }
        if self.grants > 0 {
            write!(f, "{} grants, {} late writes fenced off; ", self.grants, self.fenced_writes)?;
        }
        write!(f, "slowest recovery {slowest_recovery:.1?}; {faults:?}")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Campaign { mode, workload, seed, storms, defect, .. } = &self.campaign;
        writeln!(f, "seed {seed} failed: {}", self.finding)?;
        if let Some(directory) = &self.directory {
            writeln!(f, "the logs are in {}", directory.display())?;
        }
        write!(f, "to repeat its steps: process-campaign run {} --seed {seed}", word(mode))?;
        write!(f, " --storms {storms} --workload {}", word(workload))?;
        defect.iter().try_for_each(|defect| write!(f, " --defect {}", word(defect)))
    }
}

/// How the command line spells a value.
fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}
