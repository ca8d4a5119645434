//! `ordercast recover`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use ordercast::Recovery;

use crate::common::{Failure, Outcome};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The data directory of a stopped member. Choose the survivor with the highest last position
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Only say what recovery would keep and lose
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn run(Args { data_dir, dry_run }: &Args) -> Outcome {
    let recovery = Recovery::open(data_dir)?;
    let (name, committed, last) = (recovery.name().clone(), recovery.committed(), recovery.last());
    let dropped: Vec<_> = recovery.dropped().map(ToString::to_string).collect();
    let dropped = if dropped.is_empty() { "nobody".to_owned() } else { dropped.join(", ") };
    // A closed pipe must not pass for a recovery, so any failure to say this is an error.
    let say = |text: String| writeln!(io::stdout(), "{text}").map_err(Failure::failed);
    say(format!("{name} holds the messages up to position {last}. Recovery drops {dropped}."))?;
    say(format!("Whatever the old group delivered after position {last} is lost."))?;
    if committed < last {
        let first = committed + 1;
        say(format!(
            "Positions {first} to {last} are kept, but the old group may have filled them \
             otherwise."
        ))?;
    }
    if *dry_run {
        return say("Nothing was changed.".to_owned());
    }
    recovery.commit()?;
    say(format!(
        "{name} is now a group of one. Start it, then let others --join it with empty data \
         directories."
    ))
}
