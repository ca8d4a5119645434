//! `ordercast check`: do the outputs of several members tell one story?
//!
//! Each log is read once, as a stream, and checked by itself. What is kept for the comparison is
//! four bytes for each delivery, and four for each distinct message.

mod compare;
mod log;
mod messages;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader},
    path::PathBuf,
};

use self::{log::Log, messages::Messages};
use crate::common::{Failure, Outcome, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// What `ordercast node` printed, one file for each member
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Also demand the same messages in each, apart from those that a snapshot skipped
    #[arg(long)]
    complete: bool,
}

/// What is wrong, and where.
type Fault = String;

pub(crate) fn run(args: &Args) -> Outcome {
    let mut checker = Checker::default();
    let mut read = |path: &PathBuf| {
        let file = File::open(path).map_err(|e| format!("cannot read {}: {e}", path.display()))?;
        checker.read(path.display().to_string(), BufReader::with_capacity(1 << 16, file))
    };
    args.logs.iter().try_for_each(&mut read).map_err(Failure::Failed)?;
    print(checker.conclude(args.complete).map_err(Failure::Failed)?)?;
    print("Logs cannot show causality: they do not say what a sender had seen.")
}

#[derive(Default)]
pub(crate) struct Checker {
    logs: Vec<Log>,
    messages: Messages,
}

/// What was found to hold.
#[derive(Debug)]
pub(crate) struct Findings {
    logs: usize,
    deliveries: u64,
    total: bool,
    complete: bool,
    notes: Vec<String>,
}

impl Checker {
    pub(crate) fn read(&mut self, name: String, input: impl BufRead) -> Result<(), Fault> {
        self.logs.push(Log::read(name, input, &mut self.messages)?);
        Ok(())
    }

    pub(crate) fn conclude(self, complete: bool) -> Result<Findings, Fault> {
        let Self { logs, messages } = &self;
        if logs
            .iter()
            .all(|log| log.views.is_empty() && log.stints.iter().all(|s| s.seqs.is_empty()))
        {
            return Err("there is nothing to check: no log has a view or a delivery".into());
        }
        compare::views(logs, messages)?;
        let mut notes = compare::positions(logs, messages, complete)?;
        if complete {
            compare::completeness(logs, messages)?;
        }
        let cut_short = logs.iter().filter(|log| log.cut_short);
        notes.extend(cut_short.map(|log| format!("{} ends in the middle of a line", log.name)));
        let stints = || logs.iter().flat_map(|log| &log.stints);
        Ok(Findings {
            logs: logs.len(),
            deliveries: stints().flat_map(|s| s.seqs.values()).map(|r| r.end - r.start).sum(),
            total: stints().any(|stint| !stint.senders.is_empty()),
            complete,
            notes,
        })
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { logs, deliveries, .. } = self;
        let deliveries =
            if *deliveries == 1 { "1 delivery".into() } else { format!("{deliveries} deliveries") };
        let logs = if *logs == 1 { "1 log".into() } else { format!("{logs} logs") };
        write!(f, "ok: {deliveries} in {logs}: no repeats, sender order kept")?;
        if self.total {
            f.write_str(", one order")?;
        }
        if self.complete {
            f.write_str(", nothing missing")?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
