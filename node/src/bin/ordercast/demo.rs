//! `ordercast demo`: one bank account, kept by three processes, of which one is killed.

use std::time::Instant;

use crate::{
    check::Checker,
    common::{
        Failure, Outcome, Shutdown,
        cluster::{self, Process},
        print,
    },
};

const OPENING_BALANCE: u64 = 1000;

/// A member process, and the balance that follows from what it has delivered.
struct Branch<'a> {
    process: &'a mut Process,
    balance: u64,
}

pub(crate) async fn run() -> Outcome {
    Shutdown::interrupts(async {
        let mut processes = cluster::found("node", 3, |_| vec!["--order=sequencer".into()])?;
        let outcome = tell_story(&mut processes).await.and_then(|()| check_logs(&processes));
        cluster::stop(processes).await;
        outcome
    })
    .await
}

async fn tell_story(processes: &mut [Process]) -> Outcome {
    print(format_args!(
        "Three processes keep one account, with a balance of {OPENING_BALANCE}.\n"
    ))?;
    let mut branches = Vec::new();
    for process in processes {
        process.next_event("view").await?;
        let (name, pid) = (&process.name, process.child.id().unwrap_or_default());
        let role = if branches.is_empty() { ", the sequencer" } else { "" };
        print(format_args!("  {name}: pid {pid} on {}{role}", process.address))?;
        branches.push(Branch { process, balance: OPENING_BALANCE });
    }

    print("\nAt the same moment, b withdraws 800 and c withdraws 500. Only one can succeed.\n")?;
    branches[1].process.tell("withdraw 800").await?;
    branches[2].process.tell("withdraw 500").await?;
    let (lines, _) = apply_two(&mut branches).await?;
    print(lines)?;

    print("Now the sequencer is killed outright, as b deposits 300 and c withdraws 100.\n")?;
    let killed = Instant::now();
    branches.remove(0).process.child.kill().await?;
    branches[0].process.tell("deposit 300").await?;
    branches[1].process.tell("withdraw 100").await?;
    let (lines, balance) = apply_two(&mut branches).await?;
    let pause = killed.elapsed().as_millis();
    print(lines)?;
    print(format_args!("b took over within {pause} ms, and both have the same balance: {balance}."))
}

/// Applies each branch's next two deliveries. Gives a line for each branch, and their one balance.
async fn apply_two(branches: &mut [Branch<'_>]) -> Outcome<(String, u64)> {
    let mut lines = String::new();
    for branch in branches.iter_mut() {
        let (first, second) = (branch.apply_next().await?, branch.apply_next().await?);
        let (name, balance) = (&branch.process.name, branch.balance);
        lines += &format!("  {name}:  {first:<27} {second:<27} balance {balance}\n");
    }
    let balance = branches[0].balance;
    if branches.iter().any(|branch| branch.balance != balance) {
        return Err(Failure::failed(format!("the balances differ:\n{lines}")));
    }
    Ok((lines, balance))
}

impl Branch<'_> {
    async fn apply_next(&mut self) -> Outcome<String> {
        let delivery = self.process.next_event("deliver").await?;
        let command = delivery["data"].as_str().unwrap_or_default();
        let after = match command.split_once(' ') {
            Some(("deposit", amount)) => self.balance.checked_add(amount.parse()?),
            Some(("withdraw", amount)) => self.balance.checked_sub(amount.parse()?),
            _ => None,
        };
        self.balance = after.unwrap_or(self.balance);
        let verdict = if after.is_some() { "ok" } else { "refused" };
        Ok(format!("#{} {command}: {verdict}", delivery["position"]))
    }
}

fn check_logs(processes: &[Process]) -> Outcome {
    let mut checker = Checker::default();
    for process in processes {
        checker.read(process.name.clone(), process.log.as_bytes()).map_err(Failure::Failed)?;
    }
    print(format_args!(
        "Checking the logs... {}",
        checker.conclude(false).map_err(Failure::Failed)?
    ))
}
