//! How long delivery pauses when the sequencer or leader is killed, or falls silent.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use ordercast::Order;
use serde::Serialize;

use super::Args;
use crate::common::{
    Failure, Outcome,
    cluster::{self, Process},
    print,
};

#[derive(Debug, Clone, Copy)]
enum Loss {
    /// SIGKILL: the system closes its sockets, and refuses redials.
    Killed,
    /// SIGSTOP: nothing is heard, as when a machine loses power.
    Silenced,
}

#[derive(Debug, Serialize)]
struct Report {
    order: Order,
    members: u16,
    trials: u16,
    kill_median_ms: f64,
    kill_max_ms: f64,
    silent_median_ms: f64,
    silent_max_ms: f64,
}

pub(super) async fn run(args: &Args) -> Outcome {
    if args.members < 3 || !args.order.is_total() {
        return Err(Failure::usage("--failover needs a total order, and at least 3 members"));
    }
    let progress = super::progress(2 * u64::from(args.trials));
    let (kill_median_ms, kill_max_ms) = trials(args, Loss::Killed, &progress).await?;
    let (silent_median_ms, silent_max_ms) = trials(args, Loss::Silenced, &progress).await?;
    progress.finish_and_clear();
    let Args { order, members, trials, .. } = *args;
    if args.json {
        let report = Report {
            order,
            members,
            trials,
            kill_median_ms,
            kill_max_ms,
            silent_median_ms,
            silent_max_ms,
        };
        return print(serde_json::to_string(&report)?);
    }
    print(format_args!(
        "{order}, {members} members: time until delivery resumes, over {trials} trials\n\n  \
         after SIGKILL  median {kill_median_ms:>7.1} ms   longest {kill_max_ms:>7.1} ms\n  \
         after SIGSTOP  median {silent_median_ms:>7.1} ms   longest {silent_max_ms:>7.1} ms"
    ))
}

/// The median and the longest pause, in milliseconds.
async fn trials(args: &Args, loss: Loss, progress: &ProgressBar) -> Outcome<(f64, f64)> {
    progress.set_message("failover");
    let mut pauses = Vec::new();
    for _ in 0..args.trials {
        let scratch = args.scratch()?;
        let flags = |name: &str| args.member_flags(name, scratch.as_ref());
        let mut processes = cluster::found("node", args.members.into(), flags)?;
        let pause = trial(args, loss, &mut processes).await;
        cluster::stop(processes).await;
        pauses.push(pause?.as_micros() as f64 / 1e3);
        progress.inc(1);
    }
    pauses.sort_by(f64::total_cmp);
    Ok((pauses[pauses.len() / 2], pauses[pauses.len() - 1]))
}

/// From the signal until every survivor has delivered a message that was sent just after it.
async fn trial(args: &Args, loss: Loss, processes: &mut [Process]) -> Outcome<Duration> {
    processes[0].tell("before").await?;
    for process in processes.iter_mut() {
        process.next_event("deliver").await?;
    }
    let leader = args.credentials.remote(processes[0].address.into())?.status().await?.leader;
    // The vote has no leader, and waits for any member alike.
    let is_leader = |p: &Process| leader.as_ref().is_some_and(|name| name.as_str() == p.name);
    processes.swap(0, processes.iter().position(is_leader).unwrap_or(0));
    let (victim, survivors) = processes.split_at_mut(1);

    let start = Instant::now();
    match loss {
        Loss::Killed => victim[0].child.kill().await?,
        Loss::Silenced => suspend(&victim[0])?,
    }
    survivors[survivors.len() - 1].tell("after").await?;
    for survivor in survivors {
        survivor.next_event("deliver").await?;
    }
    Ok(start.elapsed())
}

/// Returns once the process has stopped.
#[cfg(unix)]
fn suspend(process: &Process) -> Outcome {
    use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

    let pid = process.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let pid = pid.ok_or_else(|| Failure::failed("a member ended early"))?;
    kill_process(pid, Signal::STOP)?;
    waitpid(Some(pid), WaitOptions::UNTRACED)?;
    Ok(())
}

#[cfg(not(unix))]
fn suspend(_: &Process) -> Outcome {
    Err(Failure::failed("--failover needs SIGSTOP, which this system lacks"))
}
