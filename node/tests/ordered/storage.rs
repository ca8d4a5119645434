//! Recovery of a data directory, and the size of the log over a long run.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::Stdio,
    thread,
};

use serde_json::Value;

use crate::support::{Group, Process, Signal, expect, resident_kib, run, wait_for, wait_until};

#[test]
fn recover_makes_a_survivor_a_group_of_one_that_others_join() {
    let group = Group::new("abc", "--order consensus --data-dir {dir}/{name}");
    let [mut a, mut b, mut c] = group.form();
    a.tell("one\ntwo\n");
    c.await_deliveries(2);
    let recover = format!("recover --data-dir {}", group.path("c").display());
    expect(&recover, 1, "locked");
    [&mut a, &mut b, &mut c].into_iter().for_each(Process::kill);

    expect(&format!("{recover} --dry-run"), 0, "Recovery drops a, b.");
    expect(&recover, 0, "up to position 2. Recovery drops a, b.");
    let mut alone = group.start("c");
    alone.await_view("c");
    let mut d = group.join("d", &alone);
    d.await_view("cd");
    d.tell("three\n");
    alone.await_deliveries(3);
    assert_eq!(alone.texts_from("a"), ["one", "two"]);
    Group::check("", [&c, &alone, &d]);

    expect(&format!("recover --data-dir {}", group.path("typo").display()), 1, "typo");
    assert!(!group.path("typo").exists());
}

/// What `recover --json` prints, unless it fails.
fn recover(dir: &Path, flags: &str) -> Option<Value> {
    let (status, output) = run(&format!("recover --json --data-dir {} {flags}", dir.display()));
    (status == 0).then(|| serde_json::from_str(&output).unwrap())
}

#[test]
fn recover_ranks_a_deposed_leader_below_those_that_went_on() {
    let group = Group::new("abcde", "--order consensus --data-dir {dir}/{name}");
    let mut members = Vec::from(group.form::<5>());
    members[0].tell("first\n");
    members.iter_mut().for_each(|member| member.await_deliveries(1));
    let leader = wait_for("a leader", || members[0].status()["leader"].as_str().map(String::from));
    let mut deposed = members.remove(members.iter().position(|it| it.name == leader).unwrap());
    members.iter().for_each(|member| member.signal(Signal::STOP));
    deposed.tell("never ordered\n".repeat(200));
    wait_until("the leader to have stored the lines", || {
        let copy = tempfile::tempdir().unwrap();
        for file in fs::read_dir(group.path(&leader)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        recover(copy.path(), "--dry-run").is_some_and(|report| report["last_position"] == 201)
    });
    deposed.kill();
    members.iter_mut().for_each(Process::kill);

    let mut members = Vec::from_iter(members.iter().map(|member| group.start(&member.name)));
    members[0].tell("delivered\n".repeat(100));
    members.iter_mut().for_each(|member| member.await_deliveries(101));
    members.iter_mut().for_each(Process::kill);

    let reports = group.addresses.keys().map(|name| recover(&group.path(name), "--dry-run"));
    let reports = Vec::from_iter(reports.map(Option::unwrap));
    let highest = |fields: &[&str]| {
        let rank = |report: &&Value| Vec::from_iter(fields.iter().map(|it| report[it].as_u64()));
        reports.iter().max_by_key(rank).unwrap()["name"].as_str().unwrap()
    };
    let chosen = highest(&["last_term", "last_index"]);
    assert_eq!(highest(&["last_position"]), leader);
    assert_ne!(chosen, leader, "{reports:?}");
    let old_id = reports[0]["group_id"].as_str().unwrap();
    assert!(reports.iter().all(|it| it["group_id"] == old_id && it["recovered"] == false));
    let dir = group.path(chosen);
    for advice in [old_id, "the highest term, and among those the highest index"] {
        expect(&format!("recover --dry-run --data-dir {}", dir.display()), 0, advice);
    }

    assert_eq!(recover(&dir, "").unwrap()["recovered"], true);
    assert_ne!(recover(&dir, "--dry-run").unwrap()["group_id"], old_id);
    let mut alone = group.start(chosen);
    alone.await_deliveries(101);
    assert_eq!(alone.deliveries().filter(|it| it["data"] == "delivered").count(), 100);
}

/// Feeds a member lines of 100 bytes until it ends.
fn flood(member: &mut Process) {
    let (mut input, lines) =
        (member.child.stdin.take().unwrap(), format!("{:100}\n", "x").repeat(1_000));
    thread::spawn(move || while input.write_all(lines.as_bytes()).is_ok() {});
}

/// `cargo test --release -p ordercast --test ordered -- --ignored --nocapture storage::`
#[test]
#[ignore = "takes a minute"]
fn memory_and_disk_stay_flat_over_ten_million_messages() {
    for flags in ["", "--data-dir {dir}/{name} --retain-bytes 67108864"] {
        let group = Group::new("abc", &format!("--order consensus {flags}"));
        let start = |name, output: fn() -> Stdio| {
            group.start_with(name, "", |command| _ = command.stdout(output()))
        };
        let mut members =
            [start("a", Stdio::null), start("b", Stdio::piped), start("c", Stdio::null)];
        members.iter_mut().for_each(flood);
        let mut lines = BufReader::with_capacity(1 << 20, members[1].child.stdout.take().unwrap());
        let sample = |_| {
            (0..1_000_000).for_each(|_| assert_ne!(lines.skip_until(b'\n').unwrap(), 0));
            let memory = |member: &Process| resident_kib(member.child.id(), "VmHWM").unwrap() >> 10;
            let files = |member: &Process| {
                fs::read_dir(group.path(&member.name)).into_iter().flatten().flatten()
            };
            let bytes =
                |member| files(member).flat_map(|it| it.metadata()).map(|it| it.len()).sum::<u64>();
            let disk = members.iter().map(|member| bytes(member) >> 20);
            (members.iter().map(memory).max().unwrap(), disk.max().unwrap_or(0))
        };
        let (memory, disk): (Vec<_>, Vec<_>) = (0..10).map(sample).unzip();
        println!("{flags:?}, MiB after each million: peak memory {memory:?}, disk {disk:?}");
        for sizes in [memory, disk] {
            let peak = |sizes: &[u64]| *sizes.iter().max().unwrap();
            assert!(peak(&sizes[5..]) <= peak(&sizes[..5]) * 5 / 4);
        }
    }
}
