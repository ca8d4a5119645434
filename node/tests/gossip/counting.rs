//! Counters across kills and restarts.

use std::{fs, path::Path, thread::sleep, time::Duration};

use crate::{
    cluster::{Cluster, Gossiping},
    support::{Process, Signal, wait_for, wait_until},
};

#[test]
fn with_a_data_directory_counters_survive_a_restart_of_every_node() {
    let cluster = Cluster::new();
    let flags = format!("--data-dir {}", cluster.path("a"));
    for life in 0..5 {
        let mut a = cluster.start_at("a", cluster.seed, &flags, |_| {});
        a.tell("add hits 2\n");
        assert_eq!(a.get("hits"), 2 * life + 2);
    }
}

#[test]
fn a_flipped_flag_after_a_kill_takes_back_no_count() {
    let cluster = Cluster::new();
    let (flags, file) =
        (format!("--data-dir {}", cluster.path("a")), cluster.path("a/gossip.redb"));
    for life in 1..=4 {
        let mut a = cluster.start_at("a", cluster.seed, &flags, |_| {});
        a.tell("add hits 1\n");
        assert_eq!(a.get("hits"), life);
        a.kill();
        let mut bytes = fs::read(&file).unwrap();
        bytes[9] ^= 1;
        fs::write(&file, bytes).unwrap();
    }
}

#[test]
fn an_old_copy_of_a_directory_hides_no_count() {
    for restored in [&["gossip.redb", "gossip.identity"][..], &["gossip.redb"]] {
        let cluster = Cluster::new();
        let (dir, mut a) = (cluster.path("b"), cluster.start("a", ""));
        let mut count = |amount: u64, total: u64| {
            let mut b = cluster.start("b", &format!("--data-dir {dir}"));
            b.tell(format!("add hits {amount}\n"));
            b.await_value("hits", total);
            a.await_value("hits", total);
            b.errors().contains("old copy")
        };
        assert!(!count(1, 1));
        let paths = restored.iter().map(|file| Path::new(&dir).join(file));
        let backup = Vec::from_iter(paths.map(|path| (fs::read(&path).unwrap(), path)));
        assert!(!count(100, 101));
        backup.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        assert!(count(10, 111));
    }
}

#[test]
fn a_copy_of_the_database_from_the_same_run_hides_no_count_after_a_kill() {
    let cluster = Cluster::new();
    let (flags, file) =
        (format!("--data-dir {}", cluster.path("b")), cluster.path("b/gossip.redb"));
    let (mut a, mut b) = (cluster.start("a", ""), cluster.start("b", &flags));
    b.tell("add hits 1\n");
    a.await_value("hits", 1);
    b.signal(Signal::STOP);
    let backup = fs::read(&file).unwrap();
    b.signal(Signal::CONT);
    b.tell("add hits 100\n");
    a.await_value("hits", 101);
    b.kill();
    fs::write(&file, backup).unwrap();

    let mut b = cluster.start_at("b", b.address, &flags, |_| {});
    b.tell("add hits 10\n");
    [&mut b, &mut a].into_iter().for_each(|node| node.await_value("hits", 111));
    assert!(b.errors().contains("old copy"));
}

/// Three kinds of increment share the counter, each in its own six digits.
const STEADY: u64 = 1;
const DOOMED: u64 = 1_000_000;
const RESTARTED: u64 = 1_000_000_000_000;

fn digits(total: u64) -> [u64; 3] {
    [STEADY, DOOMED, RESTARTED].map(|unit| total / unit % DOOMED)
}

fn add(processes: &mut [Process], unit: u64) -> u64 {
    processes.iter_mut().for_each(|it| it.tell(format!("add total {unit}\n").repeat(10)));
    10 * processes.len() as u64
}

#[test]
fn twenty_processes_agree_on_a_total_that_has_all_that_a_steady_one_saw() {
    let cluster = Cluster::new();
    // Of those that are killed, half restore their component, and half start a new incarnation.
    let flags = |index: usize| match index {
        16.. => format!("--data-dir {}", cluster.path(&index.to_string())),
        _ => String::new(),
    };
    let start = |index| cluster.start(&format!("n{index}"), &flags(index));
    let mut processes = Vec::from_iter((0..20).map(start));
    let (steady, victims) = processes.split_at_mut(12);
    let (mut issued, mut seen) = ([0; 3], 0);

    for _ in 0..3 {
        let before = issued[1];
        // Counting goes on until news from this life of the victims is in flight everywhere.
        wait_until("the victims' counts to spread", || {
            issued[0] += add(steady, STEADY);
            issued[1] += add(victims, DOOMED);
            sleep(Duration::from_millis(50));
            digits(steady[5].get("total"))[1] > before + 800
        });
        for (index, victim) in (12..).zip(&mut *victims) {
            issued[0] += add(steady, STEADY);
            victim.kill();
            *victim = match index % 2 {
                0 => cluster.start_at(&victim.name, victim.address, &flags(index), |_| {}),
                _ => start(index),
            };
        }
    }
    // These are made before the victims have caught up, so a stale component would mask them.
    issued[2] += add(victims, RESTARTED);
    for process in steady {
        seen = seen.max(digits(process.get("total"))[1]);
    }

    let total = wait_for("one total", || {
        let totals = Vec::from_iter(processes.iter_mut().map(|process| process.get("total")));
        let [steady, _, restarted] = digits(totals[0]);
        let complete = steady >= issued[0] && restarted >= issued[2];
        (complete && totals.iter().all(|total| *total == totals[0])).then_some(digits(totals[0]))
    });
    println!("issued {issued:?}, counted {total:?}, and steady nodes had seen {seen}");
    assert_eq!((total[0], total[2]), (issued[0], issued[2]));
    assert!((seen..=issued[1]).contains(&total[1]));
    assert!(processes.iter_mut().all(|process| process.events("error").is_empty()));
}
