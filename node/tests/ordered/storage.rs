//! Recovery of a data directory, and the size of the log over a long run.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::Stdio,
    thread,
};

use crate::support::{Group, Process, expect, resident_kib};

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
            let log = |member: &Process| fs::metadata(group.path(&member.name).join("log.redb"));
            let disk = members.iter().filter_map(|member| Some(log(member).ok()?.len() >> 20));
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
