//! Consensus with real processes, and with real data directories.

use std::{fs, process::Stdio};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{Group, Process, Signal, expect, wait_for, wait_until};

const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";

fn await_text(member: &Process, sender: &str, text: &str) {
    let what = format!("{} to deliver `{text}`", member.name);
    wait_until(what, || member.texts_from(sender).iter().any(|delivered| delivered == text));
}

#[test]
fn killing_a_minority_with_the_leader_repeats_and_loses_nothing() {
    for flags in ["--order consensus", DURABLE] {
        let group = Group::new("abcde", flags);
        let mut members = group.form::<5>();
        members.iter_mut().for_each(|member| member.stream(40));
        members[0].await_deliveries(3000);
        let leader =
            wait_for("a leader", || members[0].status()["leader"].as_str().map(String::from));
        members.sort_by_key(|member| member.name != leader);
        let (victims, survivors) = members.split_at_mut(2);
        victims.iter_mut().for_each(Process::kill);
        for survivor in survivors.iter() {
            for Process { name, .. } in survivors.iter() {
                await_text(survivor, name, &format!("{name} says 4000"));
            }
        }
        let longest = victims.iter_mut().map(Process::delivered).max().unwrap();
        survivors[0].await_deliveries(longest);
        Group::check("", &members);
    }
}

#[test]
fn after_killing_all_everything_delivered_is_still_at_its_position() {
    let group = Group::new("abc", DURABLE);
    let mut lives = Vec::new();
    for round in 1..=3 {
        let mut members = group.form::<3>();
        let before = lives.iter_mut().map(Process::delivered).max().unwrap_or(0);
        members.iter_mut().for_each(|member| member.stream(usize::MAX));
        members.iter_mut().for_each(|member| member.await_deliveries(before + 1000 * round));
        members.iter().for_each(|member| member.signal(Signal::KILL));
        members.iter_mut().for_each(Process::kill);
        assert!(members.iter_mut().all(|member| member.events("snapshot").is_empty()));
        lives.extend(members);
    }
    Group::check("", &lives);
}

#[test]
fn a_restart_replays_the_log_or_resumes_after_a_position() {
    let group = Group::new("a", DURABLE);
    let [mut a] = group.form();
    a.tell("one\ntwo\nthree\n");
    a.await_deliveries(3);
    a.signal(Signal::TERM);
    assert_eq!(a.exit(), Some(0));
    for (flags, texts) in [("--count 2", ["one", "two"]), ("--after 1 --count 2", ["two", "three"])]
    {
        let mut again = group.start_with("a", flags, |_| {});
        assert_eq!(again.exit(), Some(0));
        assert_eq!(again.texts_from("a"), texts);
        assert_eq!(again.events("view").len(), 1);
        Group::check("", [&a, &again]);
    }
}

#[test]
fn a_member_that_is_gone_is_removed_and_a_joiner_takes_its_place() {
    let group = Group::new("abc", &format!("{DURABLE} --retain-bytes 10000"));
    let [mut a, mut b, mut c] = group.form();
    a.stream(50);
    b.await_deliveries(5000);
    c.kill();
    expect(&format!("remove x --via {}", a.address), 1, "no other member called x");
    expect(&format!("remove c --via {}", a.address), 0, "removed c");
    let mut d = group.join("d", &b);
    d.await_view("abd");
    d.await_event("snapshot");
    b.await_view("abd");
    a.kill();
    d.tell("a majority of two\n");
    await_text(&b, "d", "a majority of two");
    Group::check("", [&a, &b, &c, &d]);
}

#[test]
fn a_data_directory_that_is_not_ours_to_use_is_refused_and_left_untouched() {
    let group = Group::new("a", DURABLE);
    let [mut a] = group.form();
    a.tell("kept\n");
    a.await_deliveries(1);
    let directory = group.path("a");
    let node =
        format!("node --listen 127.0.0.1:0 --order consensus --data-dir {}", directory.display());
    expect(&format!("{node} --name a"), 1, "locked by another process");
    a.signal(Signal::TERM);
    assert_eq!(a.exit(), Some(0));

    let files = || -> Vec<_> {
        let paths = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (fs::read(&path).unwrap(), path)).collect()
    };
    let refused = |flags: &str, cause: &str| {
        let before = files();
        expect(&format!("{node} {flags}"), 1, cause);
        assert!(files() == before, "`{flags}` changed the directory");
    };
    refused("--name b", "belongs to");
    refused("--name a --group other", "belongs to");
    files().iter().for_each(|(bytes, path)| fs::write(path, vec![b'?'; bytes.len()]).unwrap());
    refused("--name a", "damaged");
}

#[test]
fn a_disk_that_takes_no_more_stops_the_member_before_it_delivers() {
    let mut group = Group::new("a", DURABLE);
    group.launcher = "env --ignore-signal=XFSZ".into();
    let mut a = group.start_with("a", "", |command| _ = command.stdout(Stdio::piped()));
    a.await_complaint("view 1");
    let limit = Rlimit { current: Some(4 << 20), maximum: Some(4 << 20) };
    prlimit(Some(Pid::from_child(&a.child)), Resource::Fsize, limit).unwrap();
    a.tell("x".repeat(8 << 20) + "\n");
    let output = std::io::read_to_string(a.child.stdout.take().unwrap()).unwrap();
    assert_eq!(a.exit(), Some(1));
    assert!(a.errors().contains("error: data directory") && !output.contains("deliver"));
    assert!(output.contains("unconfirmed"));
}
