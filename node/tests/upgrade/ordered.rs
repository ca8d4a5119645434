//! Groups of each order are upgraded one member at a time, while the other two keep sending.

use std::{
    fs,
    io::Write,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use crate::{
    release::RELEASE,
    support::{BINARY, Group, Process, exchange, expect, run, wait_until},
};

const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";
const PACE: Duration = Duration::from_millis(10);

/// Has `senders` send numbered lines for as long as `work` takes, and gives each one's lines.
fn under_load(senders: &mut [&mut Process], tag: &str, work: impl FnOnce()) -> Vec<Vec<String>> {
    thread::scope(|scope| {
        let (mut stops, mut threads) = (Vec::new(), Vec::new());
        for sender in senders {
            let ((stop, stopped), stdin) =
                (mpsc::channel::<()>(), sender.child.stdin.as_mut().unwrap());
            stops.push(stop);
            threads.push(scope.spawn(move || {
                let mut sent = Vec::new();
                while sent.len() < 1_000_000
                    && stopped.recv_timeout(PACE) == Err(RecvTimeoutError::Timeout)
                {
                    let burst: Vec<_> =
                        (0..10).map(|it| format!("{tag} {}", sent.len() + it)).collect();
                    stdin.write_all((burst.join("\n") + "\n").as_bytes()).unwrap();
                    sent.extend(burst);
                }
                sent
            }));
        }
        work();
        drop(stops);
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Starts `members[index]` again with `binary`. The others lose none of their lines, and the member
/// gets all from where it came back in.
fn replace(
    group: &mut Group,
    members: &mut [Process; 3],
    index: usize,
    (binary, tag): (&str, &str),
) {
    group.binary = binary.into();
    let [member, one, other] =
        members.get_disjoint_mut([0, 1, 2].map(|it| (index + it) % 3)).unwrap();
    let sent = under_load(&mut [one, other], tag, || {
        let before = member.delivered();
        member.await_deliveries(before + 200);
        member.stop();
        if binary != BINARY {
            _ = fs::remove_dir_all(group.path(&member.name));
        }
        *member = group.start(&member.name);
        wait_until("the member to take part again", || {
            let is_new = |it: &serde_json::Value| it["data"].as_str().unwrap().starts_with(tag);
            member.deliveries().filter(is_new).count() > 500
        });
    });
    exchange(&mut [member, one, other]);
    for (sender, sent) in [&*one, &*other].into_iter().zip(sent) {
        let got = |by: &Process| -> Vec<String> {
            by.texts_from(&sender.name).into_iter().filter(|it| it.starts_with(tag)).collect()
        };
        assert!(got(one) == sent && got(other) == sent, "lines of {} were lost", sender.name);
        assert!(sent.ends_with(&got(member)), "{} has a gap", member.name);
    }
    for stayer in [one, other] {
        assert!(stayer.events("unconfirmed").is_empty() && stayer.events("excluded").is_empty());
        assert!(!stayer.errors().contains("does not decode"));
    }
    Group::check("", &*members);
}

fn level(group: &Group, member: &Process) -> serde_json::Value {
    let key = format!("--key-file {}", group.path("key").display());
    let key = if group.flags.contains("--key-file") { &key } else { "" };
    let (_, status) = run(&format!("status --json {} {key}", member.address));
    serde_json::from_str::<serde_json::Value>(&status).expect(&status)["level"].take()
}

fn of_the_release(flags: &str) -> (Group, [Process; 3]) {
    let mut group = Group::new("abc", flags);
    expect(&format!("keygen {}", group.path("key").display()), 0, "wrote");
    group.binary = RELEASE.clone();
    let members = group.form();
    (group, members)
}

#[test]
#[ignore = "builds the first release"]
fn a_group_of_each_order_is_upgraded_one_member_at_a_time_under_load() {
    let orders = ["--order fifo", "--order causal", "--order sequencer", "--order vote"];
    for flags in
        orders.into_iter().chain(["--safe --key-file {dir}/key", "--order consensus", DURABLE])
    {
        let (mut group, mut members) = of_the_release(flags);
        for (index, tag) in ["first", "second", "third"].into_iter().enumerate() {
            assert_eq!(level(&group, &members[0]), 1);
            replace(&mut group, &mut members, index, (BINARY, tag));
        }
        members.iter().for_each(|it| wait_until("the rise", || level(&group, it) == 2));

        members[2].stop();
        group.binary = RELEASE.clone();
        let reason = if flags == DURABLE { "format 2, which is newer" } else { "at level 2" };
        group.start("c").await_complaint(reason);
    }
}

#[test]
#[ignore = "builds the first release"]
fn a_group_whose_level_is_held_goes_back_to_the_release() {
    for flags in ["--order sequencer", DURABLE] {
        let (mut group, mut members) = of_the_release(flags);
        for (binary, hold, step) in [(BINARY, "--hold-level 1", "up"), (&RELEASE, "", "back")] {
            group.flags = format!("{flags} {hold}");
            for index in 0..3 {
                replace(&mut group, &mut members, index, (binary, &format!("{step}-{index}")));
            }
        }
    }
}

#[test]
#[ignore = "builds the first release"]
fn what_a_member_of_the_release_cannot_understand_is_refused_with_its_name() {
    for order in ["sequencer", "consensus"] {
        let mut group = Group::new("abc", &format!("--order {order}"));
        let json = |name| group.start_with(name, "--input json", |_| {});
        let (mut b, _c) = (json("b"), json("c"));
        group.binary = RELEASE.clone();
        let mut a = group.start("a");
        group.binary = BINARY.into();
        let fields = [r#""to":"c""#, r#""ask":"all""#, r#""order":"causal""#];
        let refused = &fields[..if order == "sequencer" { 3 } else { 2 }];
        refused.iter().for_each(|field| b.tell(format!("{{\"data\":\"new\",{field}}}\n")));
        b.tell("{\"data\":\"old\"}\n");
        wait_until("the refusals", || b.events("error").len() == refused.len());
        assert!(b.events("error").iter().all(|it| it.to_string().contains("level 1 by a:")));
        if order == "consensus" {
            expect(&format!("transfer c --via {}", b.address), 1, "level 1 by a:");
            for via in [a.address, b.address] {
                let mut x =
                    group.outsider("x", &format!("--order {order} --observer --join {via}"));
                assert!(
                    x.exit() == Some(1) && x.errors().contains("level 1 by a:"),
                    "{}",
                    x.errors()
                );
            }
        }
        a.await_deliveries(1);
        assert!(a.texts_from("b") == ["old"] && !a.errors().contains("does not decode"));
    }
}
