//! Runs the fault campaign on real processes, each of which is this program again.

use std::{
    io,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;
use ordercast_integration_tests::processes::{self, Campaign, Defect, Mode, Report, Workload};

#[derive(Parser)]
enum Command {
    /// Runs one seed after another, and stops at the first that fails
    Run {
        mode: Mode,
        #[arg(long, default_value = "register")]
        workload: Workload,
        /// Start further seeds until this much time has passed
        #[arg(long, default_value_t = 0)]
        minutes: u32,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// Episodes of overlapping faults in each seed
        #[arg(long, default_value_t = 10)]
        storms: usize,
        /// Break every replica on purpose
        #[arg(long)]
        defect: Option<Defect>,
    },
    #[command(hide = true)]
    Member { settings: String },
}

fn main() -> io::Result<ExitCode> {
    match Command::parse() {
        Command::Run { mode, workload, minutes, seed, storms, defect } => {
            let first = Campaign {
                program: std::env::current_exe()?,
                mode,
                workload,
                seed,
                storms,
                defect,
            };
            Ok(run(first, Duration::from_secs(60) * minutes))
        }
        Command::Member { settings } => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let status = runtime.block_on(processes::serve(&settings));
            // A thread of the runtime is still reading the standard input.
            runtime.shutdown_background();
            Ok(status)
        }
    }
}

fn run(mut campaign: Campaign, duration: Duration) -> ExitCode {
    let (began, mut total) = (Instant::now(), Report::default());
    loop {
        match campaign.run() {
            Ok(report) => {
                println!("seed {}: {report}", campaign.seed);
                total.add(&report);
            }
            Err(failure) => {
                eprintln!("{failure}");
                return ExitCode::FAILURE;
            }
        }
        if began.elapsed() >= duration {
            println!("passed in {:.0?}: {total}", began.elapsed());
            return ExitCode::SUCCESS;
        }
        campaign.seed = campaign.seed.wrapping_add(1);
    }
}
