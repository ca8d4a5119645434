//! `ordercast restore`.

use std::path::PathBuf;

use ordercast::{Backup, Level, Name};

use crate::common::{Outcome, print, show_progress};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A file from `ordercast backup`
    file: PathBuf,
    /// The directory to fill, which must be empty or not exist
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The member that will start from it. It need not have been in the old group
    #[arg(long)]
    name: Name,
}

pub(crate) fn run(Args { file, data_dir, name }: &Args) -> Outcome {
    let Backup { group, last_position, level, .. } =
        Backup::restore(file, data_dir, name, show_progress())?;
    let hold = if level < Level::NEWEST {
        format!("\nThe group is at level {level}, and rises unless you give --hold-level {level}.")
    } else {
        String::new()
    };
    print(format_args!(
        "restored the messages up to position {last_position} into {}\n\
         {name} is now a new group of one. Start it there with --order consensus --group {group} \
         --no-found, then let others --join it with empty data directories.{hold}",
        data_dir.display()
    ))
}
