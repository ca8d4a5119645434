//! Runs that take minutes: `cargo test --release -p ordercast --test ordered -- --ignored long::`.

use std::{fs, process::Command, thread, time::Duration};

use crate::{
    delivery::deliver_files,
    support::{BINARY, Group, ORDERS, resident_kib},
};

#[test]
#[ignore = "takes minutes"]
fn memory_stays_under_64_mib_with_a_million_lines_each() {
    for order in &ORDERS[..4] {
        let peak = deliver_files(&Group::new("abc", &format!("--order {order}")), 1_000_000);
        println!("{order}: {peak} MiB");
        assert!(peak < 64);
    }
}

/// The benchmark fails at any change of view, so its success means that nobody was excluded.
#[test]
#[ignore = "takes ten minutes"]
fn ten_minutes_at_full_load_exclude_nobody_and_keep_memory_flat() {
    let mut bench = Command::new(BINARY).args(["bench", "--seconds", "600"]).spawn().unwrap();
    let children = format!("/proc/{0}/task/{0}/children", bench.id());
    let sample = |_| {
        thread::sleep(Duration::from_secs(59));
        let pids = fs::read_to_string(&children).unwrap();
        pids.split_whitespace().filter_map(|pid| resident_kib(pid.parse().ok()?, "VmHWM")).max()
    };
    let peaks: Vec<_> = (0..10).map(sample).collect();
    println!("peak KiB, minute by minute: {peaks:?}");
    assert!(bench.wait().unwrap().success());
    assert!(peaks[9].unwrap() < peaks[1].unwrap() * 5 / 4);
}
