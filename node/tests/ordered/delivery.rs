//! Three processes, each fed a file, deliver every line once.

use std::{collections::BTreeMap, fs};

use crate::support::{Group, ORDERS, Process, Signal, exchange, resident_kib, text, wait_until};

/// Starts the founders last to first, each on a file of its own, and lets them run to their count.
/// Returns the peak memory of any, in MiB.
pub(crate) fn deliver_files(group: &Group, lines: usize) -> u64 {
    let start = |name| {
        fs::write(group.path(name), text(name, lines).0).unwrap();
        let input = fs::File::open(group.path(name)).unwrap();
        group
            .start_with(name, &format!("--count {}", 3 * lines), |command| _ = command.stdin(input))
    };
    let (mut members, mut peak_kib) = (["c", "b", "a"].map(start), BTreeMap::new());
    wait_until("all to finish", || {
        let running = members
            .iter_mut()
            .filter_map(|m| m.child.try_wait().unwrap().map_or(Some(m), |_| None));
        let peaks: Vec<_> =
            running.map(|m| (m.name.clone(), resident_kib(m.child.id(), "VmHWM"))).collect();
        // A process that is just ending has no reading.
        peak_kib.extend(peaks.iter().filter_map(|(name, kib)| Some((name.clone(), (*kib)?))));
        peaks.is_empty()
    });
    for member in &mut members {
        assert_eq!((member.exit(), member.delivered()), (Some(0), 3 * lines));
        assert!(member.events("snapshot").is_empty() && member.events("excluded").is_empty());
    }
    // The checker shows that the logs are alike, so it is enough that each has one file right.
    Group::check("--complete", &members);
    for (member, author) in members.iter().zip(["a", "c", "b"]) {
        assert!(member.texts_from(author) == text(author, lines).1, "{author}'s file was altered");
    }
    let is_measured = peak_kib.len() == 3 && peak_kib.values().all(|&kib| kib >= 1024);
    assert!(is_measured, "not every member's memory was read: {peak_kib:?}");
    peak_kib.into_values().max().unwrap() / 1024
}

fn files_arrive_whole(order: &str) {
    let peak = deliver_files(&Group::new("abc", &format!("--order {order}")), 100_000);
    assert!(peak < 64, "{peak} MiB");
}

fn broken_connections_lose_nothing_and_exclude_nobody(order: &str) {
    let group = Group::new("abc", &format!("--order {order}")).proxied();
    let network = group.network.as_ref().unwrap();
    // Consensus followers talk only to their leader.
    network.keep_breaking(if order == "consensus" { 4 } else { 6 });
    deliver_files(&group, 100_000);
    let breaks = network.breaks();
    println!("{breaks} breaks");
    assert!(breaks >= 3, "only {breaks} breaks");
}

macro_rules! for_each_order {
    ($($order:ident)*) => { $(mod $order {
        #[test]
        fn files_arrive_whole() {
            super::files_arrive_whole(stringify!($order));
        }

        #[test]
        fn broken_connections_lose_nothing_and_exclude_nobody() {
            super::broken_connections_lose_nothing_and_exclude_nobody(stringify!($order));
        }
    })* };
}
for_each_order!(fifo causal sequencer vote consensus);

#[test]
fn safe_delivery_reaches_its_count_at_every_member() {
    for order in &ORDERS[..4] {
        deliver_files(&Group::new("abc", &format!("--order {order} --safe")), 5000);
    }
}

#[test]
fn a_message_as_large_as_the_limit_is_delivered() {
    for order in ORDERS {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut b, mut c] = group.form();
        let large = "x".repeat(16 << 20);
        b.tell(format!("{large}\r\nafter\n"));
        [&mut a, &mut b, &mut c].into_iter().for_each(|member| member.await_deliveries(2));
        assert!(c.texts_from("b") == [&large, "after"]);
        assert_eq!(a.events("view").len(), 1);
    }
}

#[test]
fn input_is_read_only_as_fast_as_the_group_takes_it() {
    let group = Group::new("ab", "");
    fs::write(group.path("input"), text("a", 200_000).0).unwrap();
    let mut input = fs::File::open(group.path("input")).unwrap();
    let alone = group.start_with("a", "", |command| _ = command.stdin(input.try_clone().unwrap()));
    alone.await_complaint("waiting for b");
    let read = std::io::Seek::stream_position(&mut input).unwrap();
    assert!((1..1 << 20).contains(&read), "it read {read} bytes");
}

#[test]
fn check_accepts_the_logs_of_a_group_that_regrouped() {
    for order in ["causal", "sequencer --regroup", "consensus --regroup"] {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut old_b, mut old_c] = group.form();
        exchange(&mut [&mut a, &mut old_b, &mut old_c]);
        [&old_b, &old_c].into_iter().for_each(|member| member.signal(Signal::STOP));
        [&mut old_b, &mut old_c].into_iter().for_each(Process::kill);
        let [mut b, mut c] = ["b", "c"].map(|name| group.start(name));
        [&mut b, &mut c].into_iter().for_each(|member| member.await_view("abc"));
        exchange(&mut [&mut a, &mut b, &mut c]);
        Group::check("", [&a, &old_b, &old_c, &b, &c]);
    }
}
