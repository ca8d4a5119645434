//! Backups of running groups, the groups that are restored from them, and `inspect`.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt, path::Path, sync::mpsc};

use ordercast::{Backup, Config, Order, Remote, RemoteErrorKind, Replica, StateMachine};
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::{sync::watch, task::JoinSet};

use crate::{
    library::{alone, cut_off, founders, next, proxied, soon},
    support::{Group, PATIENCE, exchange, expect, run, wait_until},
};

const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";

#[derive(Default)]
struct Set(BTreeSet<u32>);

impl StateMachine for Set {
    type Command = u32;
    type Output = ();
    type Snapshot = BTreeSet<u32>;

    fn apply(&mut self, number: u32) {
        self.0.insert(number);
    }

    fn snapshot(&self) -> BTreeSet<u32> {
        self.0.clone()
    }

    fn restore(&mut self, numbers: BTreeSet<u32>) {
        self.0 = numbers;
    }
}

async fn replica(config: Config, dir: &Path) -> Replica<Set> {
    let config = config.order(Order::Consensus).data_dir(dir).retain_bytes(2_000);
    config.replicate(Set::default()).await.unwrap()
}

fn remote(member: &Replica<Set>) -> Remote {
    Remote::new(member.local_addr().into(), None)
}

fn inspect(what: impl std::fmt::Display) -> Value {
    let (_, output) = run(&format!("inspect --json {what}"));
    serde_json::from_str(&output).expect(&output)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restored_replica_has_every_acknowledged_write_and_takes_joiners_but_no_old_member() {
    let scratch = tempdir().unwrap();
    let path = |file: &str| scratch.path().join(file);
    let (mut old, mut writers) = (Vec::new(), JoinSet::new());
    let (acknowledge, mut acknowledged) = watch::channel(BTreeSet::new());
    for (index, config) in (0..).zip(founders::<3>(Order::Consensus)) {
        let member = replica(config, &path(&format!("m{index}"))).await;
        let (writer, acknowledge) = (member.clone(), acknowledge.clone());
        writers.spawn(async move {
            for number in (index..).step_by(3) {
                writer.execute(&number, PATIENCE).await.unwrap();
                acknowledge.send_modify(|numbers| _ = numbers.insert(number));
            }
        });
        old.push(member);
    }
    let before = soon(acknowledged.wait_for(|it| it.len() >= 100)).await.unwrap().clone();
    let backup = remote(&old[2]).backup(path("backup"), drop).await.unwrap();
    assert!(backup.first_position > 1 && backup.last_position >= before.len() as u64);
    writers.shutdown().await;

    Backup::restore(path("backup"), path("z"), &"z".parse().unwrap(), drop).unwrap();
    let new = replica(Config::new("z", "127.0.0.1:0"), &path("z")).await;
    let join = |name| Config::new(name, "127.0.0.1:0").join(new.local_addr());
    soon(old[1].leave()).await.unwrap();
    let (veteran, joiner) =
        (replica(join("m1"), &path("m1")).await, replica(join("y"), &path("y")).await);
    soon(joiner.execute(&u32::MAX, PATIENCE)).await.unwrap();
    let held = joiner.read(|set| set.0.clone());
    assert!(held.is_superset(&before) && held.len() as u64 == backup.last_position + 1);

    soon(old[0].execute(&(u32::MAX - 1), PATIENCE)).await.unwrap();
    soon(veteran.barrier()).await.unwrap();
    assert!(veteran.read(|set| set.0.last() == Some(&(u32::MAX - 1))));
    let status = new.status().await.unwrap();
    assert!(status.warnings.iter().any(|it| it.contains("m1: it belongs to another group")));
    let members = status.view.unwrap().members;
    assert_eq!(Vec::from_iter(members.iter().map(|it| it.name.as_str())), ["z", "y"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_member_that_lags_catches_up_before_it_gives_a_backup() {
    let (group, mut members) = (Group::new("abc", "").proxied(), Vec::new());
    for name in ["a", "b", "c"] {
        members.push(replica(proxied(&group, name), &group.path(name)).await);
    }
    for member in &members {
        soon(member.execute(&0, PATIENCE)).await.unwrap();
    }
    let leader = members[0].status().await.unwrap().leader;
    let (index, laggard) = if leader == "c".parse().ok() { (1, "b") } else { (2, "c") };
    cut_off(&group, laggard);
    soon(members[0].execute(&1, PATIENCE)).await.unwrap();

    // The one that is refused shows that the others have arrived, and are waiting.
    let mut backups = JoinSet::new();
    for number in 0..5 {
        let (remote, file) = (remote(&members[index]), group.path(&number.to_string()));
        backups.spawn(async move { remote.backup(file, drop).await });
    }
    let refusal = backups.join_next().await.unwrap().unwrap().unwrap_err();
    assert!(refusal.to_string().contains("4 backups already"), "{refusal}");
    group.network.as_ref().unwrap().heal();
    let positions = backups.join_all().await.into_iter().map(|it| it.unwrap().last_position);
    assert_eq!(Vec::from_iter(positions), [4; 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_caller_that_stops_reading_holds_up_neither_writes_nor_compaction() {
    const MESSAGES: u64 = 24;
    let scratch = tempdir().unwrap();
    let (dir, file) = (scratch.path().join("a"), scratch.path().join("backup"));
    let durable =
        |it: Config| it.order(Order::Consensus).data_dir(dir).retain_bytes(MESSAGES << 20);
    let (sender, mut events) = alone::<String>(|config| durable(config).stateless()).await;
    let (delivered, mut count) = watch::channel(0);
    tokio::spawn(async move {
        while next(&mut events).await.is_ok() {
            delivered.send_modify(|count| *count += 1);
        }
    });
    let mut write = async |messages| {
        let (goal, text) = (*count.borrow() + messages, "x".repeat(1 << 20));
        for _ in 0..messages {
            sender.send(&text).await.unwrap();
        }
        soon(count.wait_for(|count| *count == goal)).await.unwrap();
    };
    write(MESSAGES).await;

    let ((resume, paused), (report, mut reports)) = (mpsc::channel::<()>(), watch::channel(0));
    let remote = Remote::new(sender.local_addr().into(), None);
    let stall = move |progress: ordercast::Progress| {
        report.send_replace(progress.percent);
        _ = paused.recv();
    };
    let (slow, path) = (remote.clone(), file.clone());
    let slow = tokio::spawn(async move { slow.backup(path, stall).await });
    soon(reports.changed()).await.unwrap();
    write(MESSAGES * 2 / 3).await;
    let later = remote.backup(scratch.path().join("later"), drop).await.unwrap();
    assert!(later.first_position > 1 && !file.exists());
    drop(resume);
    let backup = slow.await.unwrap().unwrap();
    assert_eq!(
        (backup.first_position, backup.last_position, *reports.borrow()),
        (1, MESSAGES, 100)
    );
    assert_eq!(Backup::inspect(file, drop).unwrap(), backup);
}

#[tokio::test]
async fn a_member_without_a_data_directory_says_so_and_the_existing_file_stays() {
    let scratch = tempdir().unwrap();
    let file = scratch.path().join("backup");
    fs::write(&file, "earlier").unwrap();
    for order in [Order::Sequencer, Order::Consensus] {
        let (sender, _events) = alone::<()>(|config| config.order(order)).await;
        let remote = Remote::new(sender.local_addr().into(), None);
        let error = remote.backup(&file, drop).await.unwrap_err();
        assert!(
            error.kind() == RemoteErrorKind::NoBackup && error.to_string().contains("in memory")
        );
        let error = remote.backup(scratch.path(), drop).await.unwrap_err();
        assert!(error.to_string().contains("not a regular file"), "{error}");
    }
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 1);
    assert_eq!(fs::read(file).unwrap(), b"earlier");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_member_without_a_state_does_not_pass_its_empty_snapshot_off_as_the_groups() {
    let scratch = tempdir().unwrap();
    let path = |file: &str| scratch.path().join(file);
    let holder = replica(Config::new("b", "127.0.0.1:0"), &path("b")).await;
    let join = |it: Config| it.order(Order::Consensus).join(holder.local_addr()).stateless();
    let (sender, mut events) =
        alone::<u32>(|it| join(it).data_dir(path("a")).retain_bytes(300)).await;
    tokio::spawn(async move { while next(&mut events).await.is_ok() {} });
    soon(sender.ready()).await.unwrap();
    let stateless = Remote::new(sender.local_addr().into(), None);
    let refusal = soon(async {
        loop {
            holder.execute(&1, PATIENCE).await.unwrap();
            if let Err(refusal) = stateless.backup(path("backup"), drop).await {
                break refusal;
            }
        }
    });
    assert!(refusal.await.to_string().contains("its application has no state"));
}

#[test]
fn a_group_is_restored_at_an_old_members_address_and_runs_beside_its_original() {
    let group = Group::new("abc", DURABLE);
    let [mut a, mut b, mut c] = group.form();
    a.stream(30);
    a.await_deliveries(500);
    let (file, dir) = (group.path("backup"), group.path("restored"));
    let (delivered, file_name, dir_name) = (a.delivered(), file.display(), dir.display());
    expect(&format!("backup {file_name} --via {} --group other", b.address), 1, "default");
    expect(&format!("backup {file_name} --via {}", b.address), 0, "up to position");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let last = inspect(&file_name)["last_position"].as_u64().unwrap() as usize;
    assert!(last >= delivered);

    let restore = format!("restore {file_name} --name c --data-dir");
    expect(&format!("{restore} {}", group.path("c").display()), 1, "not empty");
    expect(&format!("{restore} {dir_name}"), 0, "c is now a new group of one");
    assert_eq!(inspect(format!("--data-dir {dir_name}"))["last_position"], last);
    c.kill();
    let flags = format!("--order consensus --data-dir {dir_name}");
    let mut new = group.spawn("c", c.address, &flags, |_| {});
    new.await_complaint("it belongs to another group");
    new.await_event("ready");
    expect(&format!("inspect --data-dir {dir_name}"), 1, "its member is running");
    a.await_deliveries(3000);
    assert!(new.deliveries().eq(a.deliveries().take(last)));

    let mut old = group.join("c", &new);
    let mut d = group.join("d", &new);
    exchange(&mut [&mut new, &mut d]);
    exchange(&mut [&mut b, &mut old]);
    new.await_view("cd");
    wait_until("the old group to go on", || a.delivered() == 3002);
    assert_eq!(new.delivered(), last + 2);
    Group::check("", [&new, &d]);
}

#[test]
fn inspect_reads_the_fixtures_of_each_release_and_changes_nothing() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for (fixture, expected, text) in [
        ("data-format-1", json!(["consensus", 1, 8, 10, null]), "positions 8 to 10"),
        ("gossip-format-1", json!(["gossip", 1, null, null, 2]), "keys       2"),
    ] {
        let dir = fixtures.join(fixture);
        let files = || {
            let paths = fs::read_dir(&dir).unwrap().map(|file| file.unwrap().path());
            BTreeSet::from_iter(paths.map(|path| (fs::read(&path).unwrap(), path)))
        };
        let (before, flag) = (files(), format!("--data-dir {}", dir.display()));
        let report = inspect(&flag);
        let fields = ["kind", "format", "first_position", "last_position", "keys"];
        assert_eq!(json!(fields.map(|field| report.get(field).unwrap())), expected);
        expect(&format!("inspect {flag}"), 0, text);
        assert!(files() == before);
    }
    let path = |file| fixtures.join(file).display().to_string();
    expect(&format!("inspect {}", path("backup-format-1")), 0, "a backup of format 1");
    expect(&format!("inspect {}", path("data-format-1/identity")), 1, "not an ordercast backup");
    expect(&format!("inspect --data-dir {}", path("")), 1, "holds no data");
    expect(&format!("inspect {}", path("data-format-1")), 2, "--data-dir");
    expect("inspect", 2, "required");
}
