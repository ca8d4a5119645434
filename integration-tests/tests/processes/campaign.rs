//! Short campaigns. They mostly wait, so each test runs its own side by side.

use std::{fs, thread};

use ordercast_integration_tests::processes::{
    Campaign, Defect, Fault, Finding, Mode, Workload, fencing, jobs::Violation,
};

fn campaign(mode: Mode, seed: u64, defect: Option<Defect>) -> Campaign {
    let program = env!("CARGO_BIN_EXE_process-campaign").into();
    let is_of_queue = matches!(defect, Some(Defect::IgnoresIds | Defect::ShortensLeases));
    let workload = if is_of_queue { Workload::Queue } else { Workload::Register };
    Campaign { program, mode, workload, seed, storms: 1, defect }
}

#[test]
fn the_register_is_linearizable_under_every_fault() {
    use Fault::*;
    thread::scope(|scope| {
        for (mode, seed) in [(Mode::Sequencer, 1), (Mode::Consensus, 2), (Mode::Durable, 4)] {
            scope.spawn(move || {
                let report = campaign(mode, seed, None).run().unwrap_or_else(|it| panic!("{it}"));
                println!("{mode:?}, seed {seed}: {report}");
                let mut faults = vec![
                    Kill,
                    Freeze,
                    Partition,
                    Restart,
                    FoundersRestart,
                    Join,
                    Leave,
                    Remove,
                    KillAll,
                ];
                if mode == Mode::Durable {
                    assert_eq!(report.histories, 1, "seed {seed}");
                } else {
                    faults.extend([LostMajority, RivalGroup]);
                }
                assert_eq!(Vec::from_iter(report.faults.into_keys()), faults, "seed {seed}");
                assert!(report.unknown > 0, "seed {seed}: no call was caught by a fault");
            });
        }
    });
}

#[test]
fn the_queue_keeps_its_jobs_and_leases_under_every_fault() {
    thread::scope(|scope| {
        for (mode, seed) in [(Mode::Sequencer, 2), (Mode::Durable, 1)] {
            scope.spawn(move || {
                let campaign = Campaign { workload: Workload::Queue, ..campaign(mode, seed, None) };
                let report = campaign.run().unwrap_or_else(|it| panic!("{it}"));
                println!("{mode:?}, seed {seed}: {report}");
                assert!(report.retries > 0 && report.ended_leases > 0, "seed {seed}: {report}");
            });
        }
    });
}

/// Runs a campaign that must fail, and gives what it found.
fn finding(mode: Mode, seed: u64, defect: Defect) -> Finding {
    let failure = campaign(mode, seed, Some(defect)).run().expect_err("the defect is not found");
    let text = failure.to_string();
    println!("{text}");
    assert!(text.contains(&format!("--seed {seed} ")), "{text}");
    let directory = failure.directory.unwrap();
    assert!(fs::read_to_string(directory.join("calls.log")).unwrap().contains("found"));
    fs::remove_dir_all(directory).unwrap();
    failure.finding
}

#[test]
fn a_replica_that_reads_with_no_barrier_is_caught() {
    let finding = finding(Mode::Durable, 4, Defect::SkipsBarrier);
    assert!(matches!(finding, Finding::NotLinearizable(_)), "{finding}");
}

#[test]
fn a_replica_that_ignores_the_groups_state_is_caught() {
    let finding = finding(Mode::Sequencer, 1, Defect::IgnoresSnapshots);
    assert!(matches!(finding, Finding::SecondHistory(_)), "{finding}");
}

#[test]
fn a_queue_that_ignores_ids_or_shortens_leases_is_caught() {
    let repeats = thread::spawn(|| finding(Mode::Consensus, 1, Defect::IgnoresIds));
    let leases = finding(Mode::Consensus, 1, Defect::ShortensLeases);
    assert!(matches!(leases, Finding::Queue(Violation::TwoLeases { .. })), "{leases}");
    let repeats = repeats.join().unwrap();
    assert!(matches!(repeats, Finding::Queue(Violation::EnqueuedTwice { .. })), "{repeats}");
}

#[test]
fn the_map_is_linearizable_and_the_lock_has_one_holder_under_every_fault() {
    let store =
        |mode, seed, defect| Campaign { workload: Workload::Store, ..campaign(mode, seed, defect) };
    thread::scope(|scope| {
        for (mode, seed) in [(Mode::Sequencer, 1), (Mode::Durable, 2)] {
            scope.spawn(move || {
                let report = store(mode, seed, None).run().unwrap_or_else(|it| panic!("{it}"));
                println!("{mode:?}, seed {seed}: {report}");
                assert!(report.grants > 10 && report.fenced_writes > 0, "seed {seed}: {report}");
            });
        }
        let failure = store(Mode::Consensus, 2, Some(Defect::ShortensLeases)).run().unwrap_err();
        fs::remove_dir_all(failure.directory.unwrap()).unwrap();
        let finding = failure.finding;
        assert!(
            matches!(finding, Finding::Lock(fencing::Violation::TwoHolders { .. })),
            "{finding}"
        );
    });
}
