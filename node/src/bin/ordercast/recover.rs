//! `ordercast recover`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use ordercast::{Name, Recovery};
use serde::Serialize;

use crate::common::{Failure, Outcome};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The data directory of a stopped member. Compare the survivors of one group id with --dry-run,
    /// and choose the one with the highest last term, and among those the highest last index
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Only say what recovery would keep and lose
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What the directory held before the recovery.
#[derive(Debug, Serialize)]
struct Report {
    name: Name,
    group: Name,
    group_id: String,
    last_term: u64,
    last_index: u64,
    last_position: u64,
    committed_position: u64,
    dropped: Vec<Name>,
    recovered: bool,
}

pub(crate) fn run(Args { data_dir, dry_run, json }: &Args) -> Outcome {
    let recovery = Recovery::open(data_dir)?;
    let report = Report {
        name: recovery.name().clone(),
        group: recovery.group().clone(),
        group_id: recovery.group_id().to_string(),
        last_term: recovery.last_term(),
        last_index: recovery.last_index(),
        last_position: recovery.last(),
        committed_position: recovery.committed(),
        dropped: recovery.dropped().cloned().collect(),
        recovered: !dry_run,
    };
    // A closed pipe must not pass for a recovery, so any failure to say this is an error.
    let say = |text: String| writeln!(io::stdout(), "{text}").map_err(Failure::failed);
    if !json {
        say(report.holdings())?;
    }
    if !dry_run {
        recovery.commit()?;
    }
    say(if *json { serde_json::to_string(&report)? } else { report.next_step() })
}

impl Report {
    fn holdings(&self) -> String {
        let Self { name, group, group_id, last_term, last_index, last_position: last, .. } = self;
        let dropped = Vec::from_iter(self.dropped.iter().map(Name::as_str));
        let dropped = if dropped.is_empty() { "nobody".to_owned() } else { dropped.join(", ") };
        let mut text = format!(
            "{name} was in the group {group}, with id {group_id}. Its log ends at term {last_term}, \
             index {last_index}.\n\
             {name} holds the messages up to position {last}. Recovery drops {dropped}.\n\
             Whatever the old group delivered after position {last} is lost."
        );
        if self.committed_position < *last {
            let first = self.committed_position + 1;
            text += &format!(
                "\nPositions {first} to {last} are kept, but the old group may have filled them \
                 otherwise."
            );
        }
        text
    }

    fn next_step(&self) -> String {
        if !self.recovered {
            return "Of the survivors with this group id, recover the one with the highest term, and \
                    among those the highest index. Positions do not rank them.\n\
                    Nothing was changed."
                .to_owned();
        }
        format!(
            "{} is now a group of one. Start it, then let others --join it with empty data \
             directories.",
            self.name
        )
    }
}
