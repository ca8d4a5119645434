use std::{
    collections::BTreeMap,
    fs,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use ordercast_protocol::{Broadcast, Durable, Event, Group, GroupId, Member, Start, Storage, Time};
use ordercast_total::consensus::{Config, Consensus, MemoryStorage, Write};
use redb::{BackendError, StorageBackend, backends::FileBackend};
use tempfile::{TempDir, tempdir};

use super::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/data-format-1");

pub(super) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn open(dir: &Path) -> Result<(Store, Incarnation, Stored), StoreError> {
    Store::open(
        dir,
        (&name("a"), &name("default")),
        (Incarnation(crate::random()), Level::NEWEST),
        |_| Ok(()),
    )
}

fn ask(store: &mut Store, request: Request) -> Answer {
    store.submit(request);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(poll_fn(|cx| store.poll_response(cx)))
}

/// Runs `a` alone until it has delivered `messages`. Its state is all deliveries, joined.
fn run(dir: &Path, messages: &[&'static str]) -> String {
    let (mut store, incarnation, stored) = open(dir).unwrap();
    let me = Member::new(name("a"), incarnation, "127.0.0.1:1");
    let (start, config) = (Start::Found(vec![]), Config::default().retain_bytes(300));
    let mut layer = Consensus::durable(me, start, config, crate::random(), Time::ZERO, stored);
    layer.campaign(Time::ZERO);
    let (mut state, mut messages) = (Vec::new(), messages.iter());
    loop {
        if let Some(request) = layer.poll_storage() {
            layer.handle_storage(Time::ZERO, ask(&mut store, request).unwrap());
            continue;
        }
        match layer.poll_event() {
            Some(Event::Deliver(delivery)) => state.extend(delivery.payload),
            Some(Event::Snapshot { state: skipped, .. }) => state = skipped.to_ascii_uppercase(),
            Some(Event::SnapshotWanted(id)) => layer.provide_snapshot(id, state.clone().into()),
            Some(_) => {}
            None if layer.status().waits.is_empty() && layer.status().held_back == 0 => {
                let Some(message) = messages.next() else { break };
                layer.broadcast(Bytes::from_static(message.as_bytes())).unwrap();
            }
            None => {}
        }
    }
    String::from_utf8(state).unwrap()
}

const LETTERS: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

fn filled() -> TempDir {
    let dir = tempdir().unwrap();
    assert_eq!(run(dir.path(), &LETTERS), "abcdefghij");
    dir
}

pub(super) fn files(dir: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    closing::wait_for(&dir.canonicalize().unwrap());
    let paths = fs::read_dir(dir).unwrap().map(|file| file.unwrap());
    paths.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

pub(super) fn copy(dir: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    files(dir)
        .into_iter()
        .for_each(|(name, bytes)| fs::write(copy.path().join(name), bytes).unwrap());
    copy
}

fn refusal<T>(dir: &Path, open: impl FnOnce(&Path) -> Result<T, StoreError>) -> StoreFault {
    let before = files(dir);
    let error = open(dir).err().expect("the directory is refused");
    assert!(files(dir) == before, "a refused directory is left untouched");
    assert!(error.to_string().contains(dir.to_str().unwrap()));
    error.fault
}

fn edit(dir: &Path, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
    closing::wait_for(&dir.canonicalize().unwrap());
    let mut bytes = fs::read(dir.join(file)).unwrap();
    change(&mut bytes);
    fs::write(dir.join(file), bytes).unwrap();
}

#[test]
fn a_restart_restores_the_snapshot_and_replays_the_rest() {
    let dir = filled();
    let replay = run(dir.path(), &["k"]);
    assert_eq!(replay.to_lowercase(), "abcdefghijk");
    assert!(replay.starts_with('A') && replay.ends_with("ijk"), "{replay}");
    let incarnation = || open(dir.path()).unwrap().1;
    assert_eq!(incarnation(), incarnation());
}

#[test]
fn the_stored_fixture_opens() {
    assert_eq!(run(copy(Path::new(FIXTURE)).path(), &["k"]), "ABCDEFGhijk");
}

#[test]
#[ignore = "writes the fixture, which is done once for each format"]
fn write_the_fixture() {
    fs::create_dir(FIXTURE).expect("an existing fixture is never replaced");
    run(Path::new(FIXTURE), &LETTERS);
}

#[test]
fn a_directory_in_use_is_refused_until_it_is_free() {
    let dir = filled();
    let first = open(dir.path()).unwrap();
    assert!(matches!(refusal(dir.path(), open), StoreFault::Locked));
    assert!(matches!(refusal(dir.path(), |dir| Recovery::open(dir)), StoreFault::Locked));
    drop(first);
    open(dir.path()).unwrap();
}

#[test]
fn another_members_or_groups_directory_is_refused() {
    let dir = filled();
    let open_as = |member, group| {
        refusal(dir.path(), |dir| {
            Store::open(dir, (&name(member), &name(group)), (Incarnation(1), Level::NEWEST), |_| {
                Ok(())
            })
        })
    };
    assert!(matches!(open_as("b", "default"), StoreFault::OtherMember(a) if a == name("a")));
    assert!(matches!(open_as("a", "other"), StoreFault::OtherGroup(g) if g == name("default")));
}

#[test]
fn a_newer_format_is_refused() {
    let dir = filled();
    let newer = copy(dir.path());
    fs::write(newer.path().join("identity"), "format 3\nwho knows what\n").unwrap();
    assert!(matches!(refusal(newer.path(), open), StoreFault::Format(3)));

    let write = Write { state: vec![9].into(), snapshot: None, keep: 99, entries: vec![] };
    ask(&mut open(dir.path()).unwrap().0, Request::Write(write)).unwrap();
    assert!(matches!(refusal(dir.path(), open), StoreFault::Format(9)));
}

#[test]
fn missing_and_mangled_files_are_refused() {
    let original = filled();
    let harms: [fn(&Path); 8] = [
        |dir| fs::remove_file(dir.join("identity")).unwrap(),
        |dir| fs::remove_file(dir.join("log.redb")).unwrap(),
        |dir| edit(dir, "identity", Vec::clear),
        |dir| edit(dir, "identity", |bytes| bytes[45] ^= 1),
        |dir| edit(dir, "log.redb", Vec::clear),
        |dir| edit(dir, "log.redb", |bytes| bytes.truncate(100)),
        |dir| edit(dir, "log.redb", |bytes| bytes.truncate(bytes.len() / 8)),
        |dir| edit(dir, "log.redb", |bytes| bytes.fill(0x5a)),
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        let dir = copy(original.path());
        harm(dir.path());
        let fault = refusal(dir.path(), open);
        assert!(matches!(fault, StoreFault::Damaged(_)), "harm {number}: {fault}");
    }
}

/// After a crash too, when the database must be repaired before it can be read.
#[test]
fn a_flipped_bit_is_refused_or_harmless() {
    let closed = filled();
    let store = open(closed.path()).unwrap().0;
    let crashed = copy(closed.path());
    drop(store);
    for original in [closed, crashed] {
        let len = files(original.path())[std::ffi::OsStr::new("log.redb")].len();
        let mut refused = 0;
        for at in (0..320).step_by(7).chain((4_096 + 9..len).step_by(4_096)) {
            let dir = copy(original.path());
            edit(dir.path(), "log.redb", |bytes| bytes[at] ^= 4);
            match Tables::inspect(&dir.path().join("log.redb"), drop) {
                Ok((stored, _)) => assert_eq!(stored.last(), 10, "byte {at}"),
                Err(_) => {
                    assert!(
                        matches!(refusal(dir.path(), open), StoreFault::Damaged(_)),
                        "byte {at}"
                    );
                    refused += 1;
                }
            }
        }
        assert!(refused > 5);
    }
}

#[test]
fn no_flipped_flag_takes_back_the_last_commit_before_a_crash() {
    // The current slot alternates with each commit.
    for commits in 1..=2 {
        let live = filled();
        let mut store = open(live.path()).unwrap().0;
        let (me, mut crashed) = (Member::new(name("a"), Incarnation(1), ""), copy(live.path()));
        let stored = |dir: &TempDir| open(dir.path()).map(|opened| opened.2);
        for id in 1..=commits {
            let write = stored(&crashed).unwrap().recover(&me, GroupId(id)).unwrap();
            ask(&mut store, Request::Write(write)).unwrap();
            crashed = copy(live.path());
        }
        for bit in 0..8 {
            let dir = copy(crashed.path());
            edit(dir.path(), "log.redb", |bytes| bytes[9] ^= 1 << bit);
            for start in ["first", "second"] {
                let group = stored(&dir).unwrap().group();
                assert_eq!(group, Some(GroupId(commits)), "bit {bit}, {start} start");
            }
        }
    }
}

#[test]
fn a_newer_database_is_called_newer() {
    let dir = filled();
    edit(dir.path(), "log.redb", |bytes| bytes[64] ^= 4);
    assert!(matches!(refusal(dir.path(), open), StoreFault::Damaged(_)));
    edit(dir.path(), "log.redb", |bytes| (bytes[64], bytes[192]) = (4, 4));
    assert!(matches!(refusal(dir.path(), open), StoreFault::DatabaseFormat(4)));
}

/// Serves each request only when the test lets it.
fn stuck(dir: &Path) -> (Worker<(), ()>, std::sync::mpsc::Sender<()>) {
    let (release, gate) = std::sync::mpsc::channel();
    let directory = Directory::create(dir, Kind::CONSENSUS).unwrap();
    let worker = Worker::spawn(directory, gate, |gate, _, requests| {
        gate.recv().map(|()| requests).map_err(io::Error::other)
    });
    let worker = worker.unwrap();
    worker.submit(());
    (worker, release)
}

#[tokio::test]
async fn a_stuck_disk_holds_the_lock_but_neither_a_close_nor_a_drop() {
    for closes in [true, false] {
        let dir = tempdir().unwrap();
        let (worker, release) = stuck(dir.path());
        if closes {
            worker.close().await
        } else {
            drop(worker)
        }
        let lock = fs::File::open(dir.path().join("lock")).unwrap();
        assert!(matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)));

        let path = dir.path().to_owned();
        let restart = std::thread::spawn(move || open(&path).map(drop));
        release.send(()).unwrap();
        restart.join().unwrap().unwrap();
    }
}

#[test]
fn a_crash_while_setting_up_leaves_a_usable_directory() {
    let dir = tempdir().unwrap();
    drop(open(dir.path()).unwrap());
    fs::rename(dir.path().join("identity"), dir.path().join("identity.new")).unwrap();
    fs::write(dir.path().join("log.redb.new"), "half a header").unwrap();
    assert_eq!(run(dir.path(), &["a"]), "a");
}

#[test]
fn the_tables_answer_as_the_model_does() {
    let dir = tempdir().unwrap();
    let (mut store, mut model) = (open(dir.path()).unwrap().0, MemoryStorage::default());
    let (mut base, mut last) = (0, 0);
    for step in 1..60_u64 {
        let snapshot = (step % 7 == 0).then(|| (last + step % 3 - 1, vec![1; 300_000].into()));
        base = snapshot.as_ref().map_or(base, |(index, _)| *index);
        let keep = base.max(last - last.min(step % 4));
        let entries: Vec<Bytes> =
            (0..step % 11 * 5).map(|n| vec![step as u8; n as usize * 99].into()).collect();
        last = keep + entries.len() as u64;
        let write = Request::Write(Write { state: Bytes::new(), snapshot, keep, entries });
        let read = |bytes| Request::Read { indices: base + 1..=last + 9, bytes };
        for request in [write, read(5_000), read(usize::MAX)] {
            assert!(
                ask(&mut store, request.clone()).unwrap() == model.serve(request),
                "step {step}"
            );
        }
    }
}

/// A file whose writes and syncs fail once its allowance is used up.
#[derive(Debug)]
struct Failing(FileBackend, Arc<AtomicUsize>);

impl Failing {
    fn spend(&self) -> io::Result<()> {
        let left = self.1.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
        left.map(drop).map_err(|_| io::ErrorKind::StorageFull.into())
    }
}

impl StorageBackend for Failing {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }
    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.spend()?;
        self.0.set_len(len)
    }
    fn sync_data(&self) -> Result<(), BackendError> {
        self.spend()?;
        self.0.sync_data()
    }
    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.spend()?;
        self.0.write(offset, data)
    }
}

#[test]
fn a_failed_write_or_sync_is_never_acknowledged_and_harms_nothing() {
    let original = filled();
    for allowed in 0.. {
        let dir = copy(original.path());
        let directory = Directory::existing(dir.path(), Kind::CONSENSUS).unwrap();
        let owner = directory.identity().unwrap().unwrap();
        let me = Member::new(owner.name, owner.incarnation, "");
        let stored = Tables::inspect(&directory.database(), drop).unwrap().0;
        let write = Request::Write(stored.recover(&me, GroupId(1)).unwrap());
        let file = fs::File::options().read(true).write(true).open(directory.database()).unwrap();
        let allowance = Arc::new(AtomicUsize::new(usize::MAX));
        let tables = Tables::on(Failing(FileBackend::new(file), allowance.clone())).unwrap();
        let mut store = Store::serve(directory, tables).unwrap();
        allowance.store(allowed, SeqCst);
        let answer = ask(&mut store, write.clone());
        if let Err(error) = &answer {
            assert!(
                matches!(&error.fault, StoreFault::Io(e) if e.kind() == io::ErrorKind::StorageFull)
            );
            allowance.store(usize::MAX, SeqCst);
            assert!(ask(&mut store, write).is_err(), "a store that has failed stays failed");
        }
        drop(store);
        let stored = open(dir.path()).unwrap().2;
        assert_eq!(stored.last(), 10);
        if answer.is_ok() {
            assert!(allowed > 2 && stored.view().unwrap().id == 2);
            break;
        }
    }
}

#[test]
fn recovery_keeps_the_data_and_needs_some() {
    let dir = filled();
    let before = files(dir.path());
    let recovery = Recovery::open(dir.path()).unwrap();
    assert_eq!((recovery.committed(), recovery.last()), (10, 10));
    assert!(files(dir.path()) == before);
    let old = recovery.group_id();
    recovery.commit().unwrap();
    assert!(Recovery::open(dir.path()).unwrap().group_id() < old, "the lower id prevails");
    assert_eq!(run(dir.path(), &["k"]).to_lowercase(), "abcdefghijk");

    let empty = tempdir().unwrap();
    assert!(matches!(refusal(empty.path(), |dir| Recovery::open(dir)), StoreFault::Empty));
}
