//! `ordercast completions`.

use clap_complete::Shell;

use crate::common::{Outcome, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The shell to write a script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(args: &Args, mut command: clap::Command) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "ordercast", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
