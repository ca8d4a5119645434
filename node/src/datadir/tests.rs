use std::{collections::BTreeMap, fs, future::poll_fn, io, path::Path};

use bytes::Bytes;
use ordercast_protocol::{
    Broadcast, Durable, Event, Group, GroupId, Incarnation, Level, Member, Name, Start, Time,
};
use ordercast_total::consensus::{Config, Consensus, Request, Response, Stored, Write};
use tempfile::{TempDir, tempdir};

use super::{
    found::Found,
    volume::simulated::{Dice, Simulated},
    *,
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/data-format-1");
const SECOND_FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/data-format-2");

pub(super) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub(super) fn open_as(dir: &Path, member: &str, group: &str) -> Result<Opened, StoreError> {
    let me = Identity {
        name: name(member),
        group: name(group),
        incarnation: Incarnation(crate::random()),
    };
    Store::open(dir, Claimant { me, highest: Level::NEWEST, resume: None, spooler: None }, |_| {
        Ok(())
    })
}

fn open(dir: &Path) -> Result<(Store, Incarnation, Stored), StoreError> {
    open_as(dir, "a", "default").map(|it| (it.store, it.incarnation, it.stored))
}

pub(super) fn ask(store: &mut Store, request: Request) -> Result<Response, StoreError> {
    store.worker.submit(request.into());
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
fn the_stored_fixtures_open() {
    for (fixture, replay) in [(FIXTURE, "ABCDEFGhijk"), (SECOND_FIXTURE, "ABCDEFghijk")] {
        let dir = copy(Path::new(fixture));
        assert_eq!(run(dir.path(), &["k"]), replay);
        assert_eq!(run(dir.path(), &["l"]).to_lowercase(), "abcdefghijkl");
        assert_eq!(Inspection::of(&dir).unwrap().format, 2);
        assert!(!dir.path().join("log.redb").exists());
    }
}

#[test]
#[ignore = "writes the fixture, which is done once for each format"]
fn write_the_fixture() {
    fs::create_dir(SECOND_FIXTURE).expect("an existing fixture is never replaced");
    run(Path::new(SECOND_FIXTURE), &LETTERS);
    closing::wait_for(&Path::new(SECOND_FIXTURE).canonicalize().unwrap());
}

/// The identity is the file `raised` here, and the real `log.redb` is read in place of an empty one.
#[test]
fn a_power_cut_at_any_step_of_a_migration_loses_nothing() {
    let found = |volume: &Simulated| {
        let format = 1 + u32::from(volume.files().contains_key("raised"));
        Found::on(volume.volume(), Path::new(FIXTURE), format).unwrap()
    };
    let migrate = |volume: &Simulated| {
        let raise = || Ok(volume.volume().create("raised").and_then(|_| volume.volume().sync())?);
        found(volume).open_on(volume.volume(), raise)
    };
    // A set-up that crashed has left an empty log of the present format.
    let start = Simulated::of([("log.redb".into(), Vec::new())].into());
    log::Log::draft(start.volume()).publish().unwrap();
    let expected = format!("{:?}", found(&start).verify().unwrap());
    for steps in 0.. {
        let volume = start.after_a_kill();
        volume.fail_after(Some(steps));
        let is_done = migrate(&volume).is_ok();
        for seed in 0..6 {
            let volume = if seed == 0 {
                volume.after_a_kill()
            } else {
                volume.after_a_power_cut(&mut Dice(seed))
            };
            let names = volume.files();
            assert!(
                names.contains_key("raised") || names.contains_key("log.redb"),
                "version 0.1.0 would fail"
            );
            assert!(!(is_done && names.contains_key("log.redb")));
            assert_eq!(format!("{:?}", found(&volume).verify().unwrap()), expected, "step {steps}");
            migrate(&volume).unwrap();
            assert_eq!(format!("{:?}", found(&volume).verify().unwrap()), expected, "step {steps}");
        }
        if is_done {
            assert!(steps > 15);
            break;
        }
    }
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
    let open_as = |member, group| refusal(dir.path(), |dir| open_as(dir, member, group));
    assert!(matches!(open_as("b", "default"), StoreFault::OtherMember(a) if a == name("a")));
    assert!(matches!(open_as("a", "other"), StoreFault::OtherGroup(g) if g == name("default")));
}

#[test]
fn a_newer_format_is_refused() {
    let dir = filled();
    let newer = copy(dir.path());
    fs::write(newer.path().join("identity"), "format 3\nwho knows what\n").unwrap();
    assert!(matches!(refusal(newer.path(), open), StoreFault::Format(3)));

    let keep = open(dir.path()).unwrap().2.last_index();
    let write = Write { state: vec![9].into(), snapshot: None, keep, entries: vec![] };
    ask(&mut open(dir.path()).unwrap().0, Request::Write(write)).unwrap();
    assert!(matches!(refusal(dir.path(), open), StoreFault::Format(9)));
}

#[test]
fn missing_and_mangled_files_are_refused() {
    let harms: [fn(&Path, &str); 5] = [
        |dir, file| fs::remove_file(dir.join(file)).unwrap(),
        |dir, file| edit(dir, file, Vec::clear),
        |dir, file| edit(dir, file, |bytes| bytes.truncate(20)),
        |dir, file| edit(dir, file, |bytes| bytes.truncate(bytes.len() / 64)),
        |dir, file| edit(dir, file, |bytes| bytes.fill(0x5a)),
    ];
    for original in [FIXTURE, SECOND_FIXTURE].map(Path::new) {
        for file in files(original).keys().map(|it| it.to_str().unwrap()).filter(|it| *it != "lock")
        {
            for (number, harm) in harms.into_iter().enumerate() {
                let dir = copy(original);
                harm(dir.path(), file);
                let fault = refusal(dir.path(), open);
                assert!(
                    matches!(fault, StoreFault::Damaged(_)),
                    "harm {number} to {file}: {fault}"
                );
            }
        }
    }
}

#[test]
fn segments_without_an_identity_and_a_manifest_are_not_taken_for_a_new_directory() {
    let dir = copy(Path::new(SECOND_FIXTURE));
    ["identity", "manifest"]
        .iter()
        .for_each(|file| fs::remove_file(dir.path().join(file)).unwrap());
    assert!(matches!(refusal(dir.path(), open), StoreFault::Damaged(_)));
}

#[test]
fn a_start_deletes_only_files_with_the_names_that_a_log_makes() {
    let dir = copy(Path::new(SECOND_FIXTURE));
    let others = ["snapshot-20260101", "log-20260101", "log-", "snapshot-16145B2484CFBC7E"];
    let stale = ["snapshot-16145b2484cfbc7f", "log-000000000001"];
    others.iter().chain(&stale).for_each(|file| fs::write(dir.path().join(file), "x").unwrap());
    let _opened = open(dir.path()).unwrap();
    let exists = |file| dir.path().join(file).exists();
    assert_eq!((others.map(exists), stale.map(exists)), ([true; 4], [false; 2]));
}

#[test]
fn a_flipped_bit_in_the_identity_or_a_log_of_format_1_is_refused_or_harmless() {
    let original = files(Path::new(FIXTURE));
    let size = |file: &str| original[std::ffi::OsStr::new(file)].len();
    let pages = (0..320).step_by(7).chain((4_096 + 9..size("log.redb")).step_by(4_096));
    let places =
        pages.map(|at| ("log.redb", at)).chain((0..size("identity")).map(|at| ("identity", at)));
    let mut refused = 0;
    for (file, at) in places {
        let dir = copy(Path::new(FIXTURE));
        edit(dir.path(), file, |bytes| bytes[at] ^= 4);
        match Recovery::open(&dir).map(|it| it.last()) {
            Ok(last) => assert_eq!(last, 10, "byte {at} of {file}"),
            Err(_) => {
                let fault = refusal(dir.path(), open);
                assert!(
                    matches!(fault, StoreFault::Damaged(_) | StoreFault::Format(5)),
                    "byte {at}"
                );
                refused += 1;
            }
        }
    }
    assert!(refused > size("identity"));
}

#[test]
fn no_flipped_flag_takes_back_the_last_commit_before_a_crash() {
    const STATE: redb::TableDefinition<(), (u64, &[u8])> = redb::TableDefinition::new("state");
    // The current slot alternates with each commit, and each of these gives the log another group.
    for commits in 1..=2 {
        let live = copy(Path::new(FIXTURE));
        let first = tables::Tables::open(&live.path().join("log.redb"))
            .unwrap()
            .first_write()
            .unwrap()
            .unwrap();
        let (_, rest) = postcard::take_from_bytes::<(u8, Option<GroupId>)>(&first.state).unwrap();
        let database = database::inspect(&live.path().join("log.redb")).unwrap().1.open().unwrap();
        for id in 1..=commits {
            let state =
                [&postcard::to_allocvec(&(1_u8, Some(GroupId(id)))).unwrap(), rest].concat();
            let transaction = database::begin_write(&database).unwrap();
            transaction.open_table(STATE).unwrap().insert((), (first.keep, &state[..])).unwrap();
            transaction.commit().unwrap();
        }
        for bit in 0..8 {
            let dir = copy(live.path());
            edit(dir.path(), "log.redb", |bytes| bytes[9] ^= 1 << bit);
            for start in ["first", "second"] {
                let group = open(dir.path()).unwrap().2.group();
                assert_eq!(group, Some(GroupId(commits)), "bit {bit}, {start} start");
            }
        }
    }
}

#[test]
fn a_newer_database_is_called_newer() {
    let dir = copy(Path::new(FIXTURE));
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
    fs::write(dir.path().join("manifest.new"), "half a header").unwrap();
    assert_eq!(run(dir.path(), &["a"]), "a");
}

#[test]
fn a_failed_write_or_sync_is_never_acknowledged_and_stops_the_store() {
    let (dir, original) = (tempdir().unwrap(), files(Path::new(SECOND_FIXTURE)));
    let original = BTreeMap::from_iter(
        original.into_iter().map(|(name, bytes)| (name.into_string().unwrap(), bytes)),
    );
    for steps in 0.. {
        let volume = Simulated::of(original.clone());
        let found = || Found::on(volume.volume(), dir.path(), 2).unwrap();
        let me = Member::new(name("a"), Incarnation(1), "");
        let write = Request::Write(found().verify().unwrap().recover(&me, GroupId(1)).unwrap());
        let log = found().open_on(volume.volume(), || Ok(())).unwrap();
        let mut store =
            Store::start(Directory::create(dir.path(), Kind::CONSENSUS).unwrap(), log).unwrap();
        volume.fail_after(Some(steps));
        let answer = ask(&mut store, write.clone());
        volume.fail_after(None);
        if let Err(error) = &answer {
            assert!(
                matches!(&error.fault, StoreFault::Io(e) if e.kind() == io::ErrorKind::StorageFull)
            );
            assert!(ask(&mut store, write).is_err(), "a store that has failed stays failed");
        }
        let stored = found().verify().unwrap();
        assert_eq!(stored.last(), 10);
        if answer.is_ok() {
            assert!(steps == 2 && stored.view().unwrap().id == 2);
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
