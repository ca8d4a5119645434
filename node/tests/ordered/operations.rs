//! Ordinary operations, none of which may stop a group.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::Stdio,
    sync::mpsc,
    thread,
    time::Duration,
};

use metrics_exporter_prometheus::PrometheusBuilder;
use ordercast::{Config, Event};
use tokio::runtime::{Builder, Runtime};

use crate::support::{
    Group, PATIENCE, Process, Signal, exchange, expect, free_wildcard, kill_together, wait_until,
};

const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_slow_member_that_leaves_a_group_of_two_lets_the_other_go_on() {
    let group = Group::new("ab", "--order consensus");
    let lines = (0..30_000).map(|number| format!("{number:0100}\n"));
    fs::write(group.path("input"), lines.collect::<String>()).unwrap();
    let input = File::open(group.path("input")).unwrap();
    let mut a = group.start_with("a", "", |command| _ = command.stdin(input));
    let mut b = group.start_with("b", "", |command| _ = command.stdout(Stdio::piped()));
    let (output, (reading, is_reading)) = (b.child.stdout.take().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for (number, _) in BufReader::new(output).lines().map_while(Result::ok).enumerate() {
            thread::sleep(Duration::from_millis(1));
            if number == 500 {
                reading.send(()).unwrap();
            }
        }
    });
    is_reading.recv_timeout(PATIENCE).unwrap();
    b.stop();
    a.await_view("a");
    a.await_deliveries(30_000);
}

#[test]
fn members_that_restarted_in_one_group_can_send_in_the_next() {
    let group = Group::new("abc", "--order consensus");
    let [mut a, b, mut c] = group.form();
    c.kill();
    let mut c = group.start("c");
    exchange(&mut [&mut a, &mut c]);
    let [mut b, mut c] = restart_together(&group, [b, c]);
    for member in [&b, &c] {
        member.await_complaint("started at");
        wait_until("a's answer", || member.status()["waits"][0]["reason"] != "founder");
    }
    a.kill();
    exchange(&mut [&mut group.start("a"), &mut b, &mut c]);
}

fn restart_together<const N: usize>(group: &Group, mut members: [Process; N]) -> [Process; N] {
    kill_together(&mut members);
    members.map(|member| group.start(&member.name))
}

#[test]
fn a_group_regroups_once_its_restarted_majority_is_back() {
    for order in ["causal", "fifo", "sequencer --regroup", "consensus --regroup"] {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut b, mut c] = group.form();
        exchange(&mut [&mut a, &mut b, &mut c]);
        let [mut b, mut c] = restart_together(&group, [b, c]);
        [&mut b, &mut c].into_iter().for_each(|member| member.await_view("abc"));
        a.await_event("regrouped");
        exchange(&mut [&mut a, &mut b, &mut c]);
    }
}

#[test]
fn removing_a_live_member_excludes_no_other() {
    let group = Group::new("abc", "");
    let [mut a, mut b, mut c] = group.form();
    expect(&format!("remove a --via {}", c.address), 0, "removed a");
    a.await_event("excluded");
    wait_until("a's return", || a.events("view").len() > 1);
    exchange(&mut [&mut a, &mut b, &mut c]);
    assert!(b.events("excluded").is_empty() && c.events("excluded").is_empty());
}

#[test]
fn a_frozen_process_that_was_replaced_exits_when_it_thaws() {
    for order in ["sequencer", "consensus"] {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut b, mut first] = group.form();
        exchange(&mut [&mut a, &mut b, &mut first]);
        first.signal(Signal::STOP);
        let mut second = group.join("c", &a);
        exchange(&mut [&mut a, &mut b, &mut second]);
        first.signal(Signal::CONT);
        assert_eq!(first.exit(), Some(1));
        assert!(first.errors().lines().last().unwrap().contains("another"));
        exchange(&mut [&mut a, &mut b, &mut second]);
        assert!(second.events("excluded").is_empty());
    }
}

#[test]
fn a_frozen_member_that_its_group_needs_outlasts_a_process_that_took_its_name() {
    let group = Group::new("ab", "");
    let [mut a, mut first] = group.form();
    exchange(&mut [&mut a, &mut first]);
    first.signal(Signal::STOP);
    let mut second = group.join("b", &a);
    second.await_complaint("started at");
    wait_until("a to link with it", || second.status()["waits"][0]["member"].is_string());
    first.signal(Signal::CONT);
    assert_eq!(second.exit(), Some(1));
    exchange(&mut [&mut a, &mut first]);
}

#[test]
fn a_durable_joiner_restarts_with_every_member_as_a_peer() {
    let group = Group::new("abc", DURABLE);
    let [mut a, mut b, mut c] = group.form();
    let [mut d, mut e] = ["d", "e"].map(|name| group.join(name, &a));
    exchange(&mut [&mut a, &mut b, &mut c, &mut d, &mut e]);
    e.stop();
    let all = format!("{} --peer d={} --peer e={}", group.peers("e"), d.address, e.address);
    let mut e = group.spawn("e", e.address, &format!("{DURABLE} {all}"), |_| {});
    exchange(&mut [&mut a, &mut b, &mut c, &mut d, &mut e]);

    // A founder that has lost its disk knows no group, and has only its own list to go by.
    c.kill();
    fs::remove_dir_all(group.path("c")).unwrap();
    [&a, &b, &d].iter().for_each(|member| member.signal(Signal::STOP));
    let mut c = group.start("c");
    c.await_complaint("started at");
    wait_until("e to answer c", || c.status()["waits"][0]["reason"] == "admission");
    [&a, &b, &d].iter().for_each(|member| member.signal(Signal::CONT));
    exchange(&mut [&mut c, &mut e]);
    assert!(!e.errors().contains("list of founders"));
}

#[test]
fn two_durable_voters_shrink_to_one_when_either_retires() {
    for leaver in [0, 1] {
        let group = Group::new("ab", DURABLE);
        let mut members = group.form::<2>();
        members.rotate_left(leaver);
        let [mut leaver, mut stayer] = members;
        exchange(&mut [&mut leaver, &mut stayer]);
        expect(&format!("retire {}", leaver.address), 0, &format!("retired {}", leaver.name));
        assert_eq!(leaver.exit(), Some(0));
        exchange(&mut [&mut stayer]);
        stayer.kill();
        let mut again = group.start(&stayer.name);
        exchange(&mut [&mut again]);
        expect(&format!("retire {}", again.address), 0, "retired");
        assert_eq!(again.exit(), Some(0));
    }
}

#[test]
fn a_founder_on_a_wildcard_confirms_that_a_member_has_retired() {
    let (group, (wildcard, loopback)) = (Group::new("", ""), free_wildcard());
    let mut a = group.spawn("a", wildcard, &format!("{DURABLE} --insecure"), |_| {});
    let mut b = group.outsider("b", &format!("{DURABLE} --join {loopback}"));
    b.await_event("ready");
    expect(&format!("retire {}", b.address), 0, "retired b");
    a.await_view("a");
}

#[test]
fn a_group_whose_only_member_resumes_beyond_its_log_can_be_joined() {
    let group = Group::new("a", "--order consensus");
    let mut a = group.start_with("a", "--after 1000", |_| {});
    a.await_complaint("started at");
    let mut b = group.join("b", &a);
    b.await_view("ab");
    exchange(&mut [&mut b]);
    assert!(a.child.try_wait().unwrap().is_none());
}

#[test]
fn forty_five_joiners_at_once_all_get_in() {
    let group = Group::new("abc", "--failure-timeout-ms 20000");
    let mut founders = group.form::<3>();
    founders.iter().for_each(|founder| founder.signal(Signal::STOP));
    let join = |number: usize| group.join(&format!("j{number}"), &founders[number % 3]);
    let mut joiners: Vec<_> = (0..45).map(join).collect();
    joiners.iter().for_each(|joiner| joiner.await_complaint("started at"));
    founders.iter().for_each(|founder| founder.signal(Signal::CONT));
    for member in founders.iter_mut().chain(&mut joiners) {
        wait_until("a view of 48", || member.await_event("view")["members"][47].is_string());
    }
}

/// Has a member work on `count` messages, for `work` each, on the runtime that it runs on.
fn work_on_the_members_runtime(flags: &str, config: Config, count: usize, work: Duration) {
    let group = Group::new("ab", flags);
    let [mut a, _b] = group.form();
    runtime().block_on(async {
        let (sender, mut events) = config.join(a.address).start::<()>().await.unwrap();
        sender.ready().await.unwrap();
        a.tell("work\n".repeat(count));
        let (mut done, mut has_answered) = (0, false);
        while done < count {
            let event = tokio::time::timeout(PATIENCE, events.recv_raw()).await.unwrap();
            match event.unwrap().unwrap() {
                Event::Deliver(delivery) if !delivery.own => done += 1,
                Event::Excluded => panic!("excluded after {done} messages"),
                _ => continue,
            }
            thread::sleep(work);
            if !std::mem::replace(&mut has_answered, true) {
                sender.send_raw(b"at work").await.unwrap();
            }
        }
        assert_eq!(a.texts_from("c"), ["at work"], "the member had no turn meanwhile");
        assert_eq!(a.events("view").len(), 2);
    });
}

#[test]
fn an_application_that_works_on_each_message_is_not_excluded() {
    let config = Config::new("c", "127.0.0.1:0");
    work_on_the_members_runtime("", config, 1500, Duration::from_micros(4500));
}

#[test]
fn a_member_whose_every_turn_is_late_still_takes_them() {
    let config = Config::new("c", "127.0.0.1:0").failure_timeout(Duration::from_secs(10));
    work_on_the_members_runtime(
        "--failure-timeout-ms 10000",
        config,
        10,
        Duration::from_millis(550),
    );
}

#[test]
fn a_longer_failure_timeout_keeps_a_silent_members_link_and_name() {
    let group = Group::new("abc", "--failure-timeout-ms 600000");
    let [mut a, _b, mut c] = group.form();
    c.signal(Signal::STOP);
    let mut twin = group.join("c", &a);
    wait_until("c to be silent for longer than any default", || {
        a.status()["peers"][1]["silent_seconds"].as_f64() > Some(6.0)
            || !twin.events("view").is_empty()
    });
    assert!(twin.events("view").is_empty() && a.errors().contains("duplicate name"));
    assert_eq!(a.status()["peers"][1]["linked"], true);
    c.signal(Signal::CONT);
    exchange(&mut [&mut a, &mut c]);
    assert_eq!(a.events("view").len(), 1);
}

#[test]
fn a_durable_member_is_ready_only_with_a_majority_and_after_its_log() {
    let group = Group::new("ab", DURABLE);
    let [mut a, mut b] = group.form();
    a.stream(30);
    b.await_deliveries(3000);
    [&mut a, &mut b].into_iter().for_each(Process::kill);

    let mut a = group.start("a");
    a.await_event("view");
    a.await_complaint("waiting for");
    assert_eq!((&a.status()["ready"], a.events("ready").len()), (&false.into(), 0));
    expect(&format!("retire {}", a.address), 1, "not ready");
    let mut b = group.start("b");
    for member in [&mut a, &mut b] {
        member.await_event("ready");
        let log = fs::read_to_string(&member.log).unwrap();
        let (before, _) = log.split_once(r#"{"type":"ready"}"#).unwrap();
        assert_eq!(before.matches("deliver").count(), 3000);
        wait_until("its status to agree", || member.status()["ready"] == true);
    }
}

#[test]
fn the_gauges_of_a_member_that_has_stopped_show_it() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let shows = |value: u8| {
        let text = recorder.handle().render();
        ["members", "view", "leading", "up", "ready"].iter().all(|name| {
            let line = format!(r#"ordercast_{name}{{group="default",member="a"}} {value}"#);
            text.lines().any(|rendered| rendered == line)
        })
    };
    let life = async {
        let (sender, mut events) = Config::new("a", "127.0.0.1:0").start::<()>().await.unwrap();
        while !shows(1) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        sender.leave();
        while events.recv().await.unwrap().is_some() {}
        assert!(shows(0), "{}", recorder.handle().render());
    };
    let bounded = async { tokio::time::timeout(PATIENCE, life).await.unwrap() };
    metrics::with_local_recorder(&recorder, || runtime().block_on(bounded));
}

#[test]
fn with_stop_at_gap_no_line_follows_an_unconfirmed_one() {
    let group = Group::new("abc", "--stop-at-gap").proxied();
    let [mut a, mut b, _c] = group.form();
    let network = group.network.as_ref().unwrap();
    for other in ["a", "c"] {
        network.stall("b", other);
        network.stall(other, "b");
    }
    b.tell("lost\n");
    a.await_view("ac");
    network.heal();
    assert_eq!(b.await_event("unconfirmed")["data"], "lost");
    b.tell("beyond the gap\n");
    assert!(b.await_event("error")["message"].as_str().unwrap().starts_with("line 2 and all"));
    wait_until("b to be ready again", || b.events("ready").len() == 2);
    a.tell("b still listens\n");
    wait_until("b to deliver", || !b.texts_from("a").is_empty());
    assert!(a.texts_from("b").is_empty());
}
