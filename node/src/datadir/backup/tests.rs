use std::fs;

use ordercast_protocol::{Broadcast, Durable, Event, Group, Member, Run, Start, Time};
use ordercast_total::consensus::{Config, Consensus};
use tempfile::tempdir;

use super::{
    format::{FORMAT, Header, PIECE_BYTES, Writer},
    *,
};
use crate::datadir::{
    Holdings, Inspection, Opened, Store, StoreError, StoreFault,
    tests::{ask, copy, files, name, open_as},
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/backup-format-1");

/// A durable group of one, whose state is all its deliveries, joined.
struct Alone {
    store: Store,
    layer: Consensus,
    state: Vec<u8>,
    events: Vec<Event<Bytes, Run>>,
}

impl Alone {
    fn start(dir: &Path, member: &str, address: &str, config: Config) -> Result<Self, StoreError> {
        let Opened { store, incarnation, stored, .. } = open_as(dir, member, "default")?;
        let (me, start) = (Member::new(name(member), incarnation, address), Start::Found(vec![]));
        let layer = Consensus::durable(me, start, config, crate::random(), Time::ZERO, stored);
        let mut alone = Self { store, layer, state: Vec::new(), events: Vec::new() };
        alone.layer.campaign(Time::ZERO);
        alone.settle();
        Ok(alone)
    }

    /// It keeps only its last few messages in the log.
    fn forgetful(dir: &Path, member: &str) -> Self {
        Self::start(dir, member, "", at_level(2).retain_bytes(300)).unwrap()
    }

    fn settle(&mut self) {
        loop {
            while let Some(event) = self.layer.poll_event() {
                match &event {
                    Event::Deliver(delivery) => self.state.extend(&delivery.payload),
                    Event::Snapshot { state, .. } => self.state = state.to_vec(),
                    Event::SnapshotWanted(id) => {
                        self.layer.provide_snapshot(*id, self.state.clone().into());
                        continue;
                    }
                    _ => {}
                }
                self.events.push(event);
            }
            let Some(request) = self.layer.poll_storage() else { return };
            let response = ask(&mut self.store, request).unwrap();
            self.layer.handle_storage(Time::ZERO, response);
        }
    }

    /// Sends each letter as a message.
    fn send(&mut self, letters: &str) {
        letters.bytes().for_each(|letter| self.send_one(vec![letter]));
    }

    fn send_one(&mut self, message: Vec<u8>) {
        self.layer.broadcast(message.into()).unwrap();
        self.settle();
    }

    fn export(&self) -> Export {
        self.store.export((&name("a"), &name("default")), self.layer.plan_backup().unwrap())
    }
}

fn at_level(level: u16) -> Config {
    Config::default().highest_level(Level(level))
}

fn drain(mut export: Export) -> Vec<u8> {
    let chunks = std::iter::repeat_with(|| export.next_chunk().unwrap());
    let chunks = Vec::from_iter(chunks.take_while(|chunk| !chunk.is_empty()));
    assert!(chunks.iter().all(|chunk| chunk.len() < 2 * PIECE_BYTES));
    chunks.concat()
}

fn restore_as(member: &str, bytes: &[u8], dir: &Path) -> Result<Backup, RestoreError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Backup::restore(&file, dir, &name(member), drop)
}

fn fault_in(bytes: &[u8]) -> BackupFault {
    check(bytes, &mut drop).err().expect("the backup is refused")
}

/// The fixture with other contents, and checksums that fit them.
fn rewritten(format: u32, change: impl FnOnce(&mut Header, &mut Vec<Bytes>)) -> Vec<u8> {
    let (file, mut ignore) = (File::open(FIXTURE).unwrap(), drop);
    let mut reader = Reader::open(file, Stage::Checking, &mut ignore).unwrap();
    let mut records = vec![reader.next_piece().unwrap().unwrap()];
    records.extend(std::iter::from_fn(|| reader.next_entry().unwrap()));
    let Backup { name, group, level, first_position, last_position, .. } =
        reader.finish().unwrap().0;
    let (group_id, level, taken_at, pieces, entries) = (1, level.0, 0, 1, records.len() as u64 - 1);
    let mut header = Header {
        name,
        group,
        group_id,
        level,
        taken_at,
        first_position,
        last_position,
        pieces,
        entries,
    };
    change(&mut header, &mut records);
    let mut writer = Writer::new(format, &header);
    records.iter().for_each(|record| writer.record(record));
    writer.take()
}

#[test]
fn the_stored_fixture_is_restored() {
    let dir = tempdir().unwrap();
    let backup = Backup::restore(FIXTURE, &dir, &name("z"), drop).unwrap();
    assert_eq!((backup.format, backup.level, backup.last_position), (1, Level(2), 10));
    assert_eq!(Backup::inspect(FIXTURE, drop).unwrap(), backup);
    let mut restored = Alone::forgetful(dir.path(), "z");
    restored.send("k");
    assert_eq!(restored.state, b"abcdefghijk");
    let position = Some(backup.first_position - 1);
    assert!(matches!(restored.events[0], Event::Snapshot { position: it, .. } if it == position));
}

#[test]
#[ignore = "writes the fixture, which is done once for each format"]
fn write_the_fixture() {
    let dir = tempdir().unwrap();
    let mut original = Alone::forgetful(dir.path(), "a");
    original.send("abcdefghij");
    let mut file = File::create_new(FIXTURE).expect("an existing fixture is never replaced");
    std::io::Write::write_all(&mut file, &drain(original.export())).unwrap();
}

#[test]
fn a_restored_member_gets_the_events_of_the_original_and_then_a_view_of_itself() {
    let (old, held) = (tempdir().unwrap(), at_level(1));
    let start = |address, config| Alone::start(old.path(), "a", address, config).unwrap();
    start("h:1", held.clone().retain_bytes(300)).send("abcdefghij");
    start("h:2", held).send("kl");
    start("h:3", at_level(2)).send("mn");
    let original = start("h:3", at_level(2));
    let count = |is: fn(&&Event<_, _>) -> bool| original.events.iter().filter(is).count();
    assert_eq!(count(|it| matches!(it, Event::View(_))), 3);
    assert_eq!(count(|it| matches!(it, Event::Snapshot { .. } | Event::Level(_))), 2);

    for member in ["a", "z"] {
        let new = tempdir().unwrap();
        restore_as(member, &drain(original.export()), new.path()).unwrap();
        for _restart in 0..2 {
            let restored = Alone::start(new.path(), member, "", at_level(2)).unwrap();
            let Some((Event::View(view), replay)) = restored.events.split_last() else { panic!() };
            assert_eq!(replay, original.events);
            assert_eq!((view.id, view.members.len(), &view.members[0].name), (4, 1, &name(member)));
            assert_ne!(restored.layer.group_id(), original.layer.group_id());
            let standings = [&restored, &original].map(|it| it.layer.standing().unwrap());
            assert!(!standings[0].is_rival_of(standings[1]));
            assert_eq!(restored.layer.founders(), view.members);
        }
    }
}

#[test]
fn a_restored_directory_has_the_level_of_its_group() {
    for level in [1, 2] {
        let (old, new) = (tempdir().unwrap(), tempdir().unwrap());
        let original = Alone::start(old.path(), "a", "", at_level(level)).unwrap();
        restore_as("a", &drain(original.export()), new.path()).unwrap();
        let Inspection { format, holdings, .. } = Inspection::of(&new).unwrap();
        let Holdings::Consensus { level: kept, first_position: 1, last_position: 0, .. } = holdings
        else {
            panic!("{holdings:?}")
        };
        assert_eq!((format, kept), (2, Level(level)));
    }
}

#[test]
fn every_truncation_and_every_flipped_bit_is_refused_with_its_cause() {
    let whole = fs::read(FIXTURE).unwrap();
    for length in 0..whole.len() {
        assert!(
            matches!(fault_in(&whole[..length]), BackupFault::CutShort(at) if at == length as u64)
        );
    }
    for bit in 0..whole.len() * 8 {
        let mut flipped = whole.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        match fault_in(&flipped) {
            BackupFault::NotABackup => assert!(bit / 8 < 16),
            fault => assert!(matches!(fault, BackupFault::Damaged(_)), "bit {bit}: {fault}"),
        }
    }
}

#[test]
fn a_backup_that_is_newer_or_does_not_fit_together_is_refused_before_anything_is_written() {
    let (parent, whole) = (tempdir().unwrap(), rewritten(FORMAT, |_, _| {}));
    for (bytes, cause) in [
        (rewritten(FORMAT + 1, |_, _| {}), "format 2, which is newer"),
        (rewritten(FORMAT, |header, _| header.level = u16::MAX), "level 65535, which is newer"),
        (rewritten(FORMAT, |header, _| header.last_position += 1), "does not fit its log"),
        (rewritten(FORMAT, |header, _| header.entries = u64::MAX), "header is not valid"),
        (rewritten(FORMAT, |header, _| header.pieces = 0), "the snapshot is damaged"),
        (rewritten(FORMAT, |_, records| records.swap(1, 2)), "an entry of the log is damaged"),
        ([&whole[..], b"\n"].concat(), "other bytes follow its end"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
    ] {
        let error = restore_as("a", &bytes, &parent.path().join("new")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(files(parent.path()).is_empty());
    }
    restore_as("a", &whole, parent.path()).unwrap();
    let before = files(parent.path());
    let error = restore_as("a", &whole, parent.path()).unwrap_err();
    assert!(error.to_string().contains("not empty") && files(parent.path()) == before);
}

#[test]
fn an_export_outlasts_compaction() {
    let (old, new) = (tempdir().unwrap(), tempdir().unwrap());
    let mut original = Alone::forgetful(old.path(), "a");
    original.send_one(vec![b'x'; 3 * PIECE_BYTES]);
    original.send("abcdefghij");
    let (plan, state) = (original.layer.plan_backup().unwrap(), original.state.clone());
    let export = original.export();
    for _ in 0..3 {
        original.send_one(vec![b'y'; 8 * PIECE_BYTES]);
        original.send("klm");
    }
    let base = original.layer.plan_backup().unwrap().indices.start() - 1;
    assert!(plan.snapshot.len() > PIECE_BYTES && base > *plan.indices.end());
    assert_eq!(original.store.exports(), 1);

    restore_as("a", &drain(export), new.path()).unwrap();
    assert!(Alone::forgetful(new.path(), "a").state == state);
    assert_eq!(original.store.exports(), 0);
}

#[test]
fn an_export_does_not_keep_a_stopped_members_directory_locked() {
    let dir = tempdir().unwrap();
    let export = Alone::forgetful(dir.path(), "a").export();
    let _again = Alone::forgetful(dir.path(), "a");
    check(&drain(export)[..], &mut drop).unwrap();
}

#[test]
fn a_restore_that_is_interrupted_leaves_a_directory_that_is_refused() {
    let (dir, mut remains) = (tempdir().unwrap(), None);
    let crash = |progress: Progress| {
        assert_eq!((progress.percent, progress.bytes), (100, fs::metadata(FIXTURE).unwrap().len()));
        remains = (progress.stage == Stage::Restoring).then(|| copy(dir.path()));
    };
    Backup::restore(FIXTURE, &dir, &name("a"), crash).unwrap();
    let started = Alone::start(remains.unwrap().path(), "a", "", at_level(2));
    assert!(matches!(started.err().unwrap().fault, StoreFault::PartlyRestored));
}

#[test]
fn a_backup_that_changes_after_its_check_is_not_restored() {
    let (dir, file) = (tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, rewritten(FORMAT, |header, _| header.taken_at = 1)).unwrap();
    let other = rewritten(FORMAT, |header, _| header.taken_at = 2);
    let error = Backup::restore(&file, &dir, &name("a"), |_| fs::write(&file, &other).unwrap());
    assert!(error.unwrap_err().to_string().contains("it changed"));
    assert!(files(dir.path()).is_empty());
}

#[tokio::test]
async fn a_draft_that_is_cut_short_or_dropped_leaves_the_existing_file_and_nothing_else() {
    let (dir, whole) = (tempdir().unwrap(), Bytes::from(fs::read(FIXTURE).unwrap()));
    let file = dir.path().join("backup");
    fs::write(&file, "earlier").unwrap();
    let (before, mut outcomes) = (files(dir.path()), Vec::new());
    drop(Draft::create(&file, drop).await.unwrap());
    for length in [whole.len() - 1, whole.len()] {
        assert_eq!(files(dir.path()), before);
        let draft = Draft::create(&file, drop).await.unwrap();
        assert!(draft.push(whole.slice(..9)).await && draft.push(whole.slice(9..length)).await);
        outcomes.push(draft.finish().await.is_ok());
    }
    assert_eq!(outcomes, [false, true]);
    assert_eq!(Vec::from_iter(files(dir.path()).into_values()), [whole]);
}
