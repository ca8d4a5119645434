//! No restart founds a second group beside one that runs, and of two that meet, one stops.

use std::{fs, path::Path, thread::sleep, time::Duration};

use crate::support::{
    Group, HIDDEN, Process, exchange, expect, free_address, free_wildcard, wait_until,
};

const ONE_HISTORY: [&str; 2] = ["--order sequencer --safe", "--order consensus"];
const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";

#[test]
fn a_lone_founder_that_is_restarted_is_back_in_its_group() {
    for flags in ONE_HISTORY {
        let group = Group::new("a", flags);
        let [mut a] = group.form();
        let [mut b, mut c] = ["b", "c"].map(|name| group.join(name, &a));
        [&mut a, &mut b, &mut c].into_iter().for_each(|member| member.await_view("abc"));
        a.kill();
        let mut a = group.start("a");
        assert_ne!(a.await_event("view")["id"], 1, "a founded again, with {flags}");
        exchange(&mut [&mut a, &mut b, &mut c]);
        Group::check("", [&a, &b, &c]);
    }
}

#[test]
fn founders_that_all_stop_and_start_again_join_those_that_went_on() {
    let scenario = |flags| {
        let group = Group::new("abc", flags);
        let founders = group.form::<3>();
        let [mut d, mut e] = ["d", "e"].map(|name| group.join(name, &founders[0]));
        [&mut d, &mut e].into_iter().for_each(|member| member.await_view("abcde"));
        for (mut founder, rest) in founders.into_iter().zip(["bcde", "cde", "de"]) {
            founder.stop();
            d.await_view(rest);
        }
        // The pause is the input: by its end, d and e dial as seldom as they ever do.
        sleep(Duration::from_secs(7));
        let [mut a, mut b, mut c] = group.form();
        assert_ne!(a.await_event("view")["id"], 1, "they founded again, with {flags}");
        exchange(&mut [&mut a, &mut b, &mut c, &mut d, &mut e]);
        Group::check("", [&a, &b, &c, &d, &e]);
    };
    std::thread::scope(|scope| ONE_HISTORY.map(|flags| _ = scope.spawn(move || scenario(flags))));
}

#[test]
fn a_member_that_was_never_told_the_founders_address_still_catches_its_restart() {
    for (flags, is_wildcard) in ONE_HISTORY.into_iter().zip([true, false]) {
        let mut group = Group::new("a", &format!("{flags} --insecure"));
        let mut via = group.addresses["a"];
        if is_wildcard {
            let (wildcard, loopback) = free_wildcard();
            group.addresses.insert("a".into(), wildcard);
            via = loopback;
        }
        let [mut a] = group.form();
        let mut b = group.outsider("b", &format!("{flags} --join {via}"));
        b.await_view("ab");
        let mut c = group.join("c", &b);
        c.await_view("abc");
        b.stop();
        c.await_view("ac");
        a.stop();
        c.await_view("c");
        let mut a = group.start("a");
        assert_ne!(a.await_event("view")["id"], 1, "a founded again, with {flags}");
        exchange(&mut [&mut a, &mut c]);
    }
}

#[test]
fn of_two_groups_that_a_partition_let_form_the_younger_stops() {
    for flags in [ONE_HISTORY[0], DURABLE] {
        let group = Group::new("abc", flags).proxied();
        let network = group.network.as_ref().unwrap();
        let start = |name: &str, via: &[&str]| {
            let joins =
                via.iter().map(|to| format!(" --join {}", network.route(name, to).unwrap()));
            let flags = format!("{flags} {HIDDEN}{}", joins.collect::<String>());
            group.spawn(name, group.addresses[name], &flags, |_| {})
        };
        let (mut a, mut b, mut c) = (start("a", &[]), start("b", &["a"]), start("c", &["a", "b"]));
        exchange(&mut [&mut a, &mut b, &mut c]);
        for other in ["b", "c"] {
            network.stall("a", other);
            network.stall(other, "a");
        }
        a.kill();
        let _ = fs::remove_dir_all(group.path("a"));
        let mut rival = start("a", &[]);
        exchange(&mut [&mut rival]);
        exchange(&mut [&mut b, &mut c]);

        network.heal();
        assert_eq!(rival.exit(), Some(1));
        assert!(rival.errors().contains("error: two groups of one name have met"));
        exchange(&mut [&mut b, &mut c]);
        if flags == DURABLE {
            let alone = group.spawn("a", free_address(), flags, |_| {});
            wait_until("its log, which it has kept", || {
                alone.texts_from("a") == rival.texts_from("a")
            });
        }
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[test]
fn a_member_that_starts_from_an_old_copy_of_its_directory_stops_and_says_so() {
    let group = Group::new("abc", DURABLE);
    let [mut a, mut b, mut c] = group.form();
    exchange(&mut [&mut a, &mut b, &mut c]);
    c.stop();
    copy(&group.path("c"), &group.path("copy"));
    let mut c = group.start("c");
    exchange(&mut [&mut a, &mut b, &mut c]);
    c.stop();
    fs::remove_dir_all(group.path("c")).unwrap();
    copy(&group.path("copy"), &group.path("c"));

    let mut c = group.start("c");
    assert_eq!(c.exit(), Some(1));
    assert!(c.errors().contains("error: the data directory is an old copy"));
    exchange(&mut [&mut a, &mut b]);
}

/// Waits until `member` has been outside for twice a founder's wait, and says why.
#[track_caller]
fn await_refusal_to_found(member: &mut Process, cause: &str) {
    member.await_complaint("started at");
    wait_until("a long wait", || member.status()["stalled_seconds"].as_f64() > Some(2.5));
    assert!(member.events("view").is_empty());
    expect(&format!("status {}", member.address), 0, cause);
}

#[test]
fn a_member_that_may_not_found_waits_for_a_group_and_joins_it() {
    let group = Group::new("ab", "");
    let mut b = group.start_with("b", "--no-found", |_| {});
    await_refusal_to_found(&mut b, "--no-found");
    let mut a = group.spawn("a", group.addresses["a"], "", |_| {});
    exchange(&mut [&mut a, &mut b]);
}

#[test]
fn a_member_that_may_found_once_does_not_found_again_until_its_file_is_gone() {
    let group = Group::new("a", "--found-once {dir}/founded");
    let [mut a] = group.form();
    assert!(group.path("founded").exists(), "the file precedes the view");
    a.kill();
    await_refusal_to_found(&mut group.start("a"), "founded exists (--found-once)");
    fs::remove_file(group.path("founded")).unwrap();
    group.form::<1>();

    let path = group.path("nowhere/founded").display().to_string();
    let node = format!("node --name a --listen 127.0.0.1:0 --found-once {path}");
    expect(&node, 1, &format!("cannot write {path}"));
}
