//! The log beside a model of it, under power cuts and damage. `ORDERCAST_SEEDS` sets how many series
//! of writes are tried, and `ORDERCAST_SEED` replays one.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use bytes::Bytes;
use ordercast_protocol::Storage;
use ordercast_total::consensus::{MemoryStorage, Request};

use super::{sector::PAYLOAD, *};
use crate::datadir::{
    store::{Job, serve},
    volume::simulated::{Dice, Simulated},
};

fn each_seed(count: u64, mut run: impl FnMut(&mut Dice)) {
    for seed in ordercast_sim::seeds::chosen(count) {
        assert!(
            catch_unwind(AssertUnwindSafe(|| run(&mut Dice(seed)))).is_ok(),
            "seed {seed} failed"
        );
    }
}

/// All that a log holds.
#[derive(Debug, Clone, Default, PartialEq)]
struct Model {
    state: Option<Bytes>,
    snapshot: Option<Bytes>,
    base: u64,
    entries: Vec<Bytes>,
}

impl Model {
    fn of(volume: &Simulated) -> Result<Self, StoreFault> {
        let log = Inspected::of(volume.volume())?;
        let entries = log.entries_from(0).collect::<Result<Vec<_>, _>>()?.concat();
        Ok(Self {
            state: log.state(),
            snapshot: log.snapshot(None)?.snapshot,
            base: log.base(),
            entries,
        })
    }

    fn last(&self) -> u64 {
        self.base + self.entries.len() as u64
    }

    /// Draws a write such as consensus makes, and applies it.
    fn write(&mut self, dice: &mut Dice) -> Write {
        let mut bytes = |longest: u64| {
            // Zeros must not pass for an unwritten sector.
            let byte = dice.below(3) as u8 * 100;
            Bytes::from(vec![byte; dice.below(longest) as usize])
        };
        let (state, image) = (bytes(30), bytes(1_500));
        let mut entries = Vec::from([3, 100, PAYLOAD as u64, 1_500].map(bytes));
        entries.truncate(dice.below(5) as usize);
        let index = self.base + 1 + dice.below(self.entries.len() as u64 + 2);
        let snapshot = (dice.below(7) == 0).then(|| (index, [&image[..], b"."].concat().into()));
        if let Some((index, image)) = snapshot.clone() {
            self.entries.drain(..self.entries.len().min((index - self.base) as usize));
            (self.base, self.snapshot) = (index, Some(image));
        }
        let dropped = if dice.below(4) == 0 { dice.below(8) } else { 0 };
        self.entries.truncate(self.entries.len().saturating_sub(dropped as usize));
        let keep = self.last();
        self.entries.extend(entries.clone());
        self.state = Some(state.clone());
        Write { state, snapshot, keep, entries }
    }
}

fn empty() -> Simulated {
    let volume = Simulated::default();
    Log::draft(volume.volume()).publish().unwrap();
    volume
}

fn open(volume: &Simulated) -> Result<Log, StoreFault> {
    let mut log = Inspected::of(volume.volume())?.open()?;
    log.segment_bytes = 8 * SECTOR;
    Ok(log)
}

/// Opens the log, and writes until that fails or `count` are done. Gives what the log may hold.
fn write_some(volume: &Simulated, mut model: Model, count: usize, dice: &mut Dice) -> Vec<Model> {
    let Ok(mut log) = open(volume) else { return vec![model] };
    for _ in 0..count {
        let acknowledged = model.clone();
        if log.write(model.write(dice).into()).is_err() {
            return vec![acknowledged, model];
        }
    }
    vec![model]
}

fn filled(dice: &mut Dice) -> (Simulated, Model) {
    let volume = empty();
    let model = write_some(&volume, Model::default(), 16, dice).remove(0);
    (volume, model)
}

#[test]
fn the_log_answers_as_the_model_does_however_the_writes_are_grouped() {
    each_seed(40, |dice| {
        let (volume, mut model, mut memory) = (empty(), Model::default(), MemoryStorage::default());
        let mut log = open(&volume).unwrap();
        for _ in 0..40 {
            let requests = Vec::from_iter((0..=dice.below(5)).map(|_| match dice.below(3) {
                0 => {
                    let first = model.base + 1 + dice.below(4);
                    let indices = first..=first + dice.below(30);
                    Request::Read { indices, bytes: 1 + dice.below(5_000) as usize }
                }
                _ => Request::Write(model.write(dice)),
            }));
            let expected = Vec::from_iter(requests.iter().cloned().map(|it| memory.serve(it)));
            assert!(
                serve(&mut log, requests.into_iter().map(Job::from).collect()).unwrap() == expected
            );
            assert!(Model::of(&volume).unwrap() == model);
        }
    });
}

#[test]
fn a_power_cut_at_any_step_keeps_all_that_was_acknowledged_and_no_half_of_a_write() {
    let mut outcomes = [0; 2];
    each_seed(12, |dice| {
        let writes = dice.below(u32::MAX.into());
        for steps in 0.. {
            let mut volume = empty();
            volume.fail_after(Some(steps));
            let mut allowed = write_some(&volume, Model::default(), 24, &mut Dice(writes));
            let is_done = allowed.len() == 1 && allowed[0] != Model::default();
            // The member that comes back is cut off too, so that it recovers from its own recovery.
            for _ in 0..4 {
                volume = if dice.below(3) == 0 {
                    volume.after_a_kill()
                } else {
                    volume.after_a_power_cut(dice)
                };
                let found = Model::of(&volume).unwrap();
                let outcome = allowed
                    .iter()
                    .position(|it| *it == found)
                    .expect("it is no state that the log was in");
                outcomes[usize::from(outcome > 0)] += 1;
                volume.fail_after(Some(dice.below(12) as usize));
                let has_opened = open(&volume.after_a_kill()).is_ok();
                assert!(has_opened);
                match open(&volume) {
                    // What a member has started from must last, even if it was never acknowledged.
                    Ok(_) => allowed = write_some(&volume, found, 2, dice),
                    Err(_) => continue,
                }
            }
            if is_done {
                break;
            }
        }
    });
    assert!(outcomes.iter().all(|count| *count > 20), "{outcomes:?}");
}

fn assert_whole_or_refused(files: BTreeMap<String, Vec<u8>>, model: &Model, harm: &str) -> bool {
    match Model::of(&Simulated::of(files)) {
        Ok(found) => assert!(found == *model, "{harm} went unnoticed"),
        Err(StoreFault::Damaged(_)) => return true,
        Err(other) => panic!("{harm}: {other}"),
    }
    false
}

#[test]
fn a_flipped_bit_anywhere_gives_the_whole_log_or_a_refusal() {
    let mut refused = 0;
    each_seed(2, |dice| {
        let (volume, model) = filled(dice);
        for (name, bytes) in volume.files() {
            // Every byte of the small files and of the sectors' trailers, and some of the rest.
            let is_tried = |at: &usize| {
                bytes.len() < SECTOR || at % SECTOR >= PAYLOAD || at.is_multiple_of(61)
            };
            for at in (0..bytes.len()).filter(is_tried) {
                let mut files = volume.files();
                files.get_mut(&name).unwrap()[at] ^= 1 << dice.below(8);
                refused += usize::from(assert_whole_or_refused(
                    files,
                    &model,
                    &format!("byte {at} of {name}"),
                ));
            }
        }
    });
    assert!(refused > 100);
}

#[test]
fn a_lost_file_or_sector_is_refused_if_it_matters_and_is_not_of_the_last_write() {
    each_seed(20, |dice| {
        let (volume, model) = filled(dice);
        // A start cuts off what an earlier segment has left in a reused file, where the last write will go.
        open(&volume).unwrap();
        let before_last = volume.files();
        let model = write_some(&volume, model, 1, dice).remove(0);
        for (name, old) in before_last.iter().filter(|(name, _)| volume.files().contains_key(*name))
        {
            let mut files = volume.files();
            files.remove(name);
            assert!(assert_whole_or_refused(files, &model, &format!("the loss of {name}")));
            let used =
                old.chunks(SECTOR).enumerate().filter(|(_, it)| it.iter().any(|byte| *byte > 0));
            for (sector, _) in used {
                let mut files = volume.files();
                files
                    .get_mut(name)
                    .unwrap()
                    .iter_mut()
                    .skip(sector * SECTOR)
                    .take(SECTOR)
                    .for_each(|it| *it = 0);
                assert_whole_or_refused(
                    files,
                    &model,
                    &format!("the loss of sector {sector} of {name}"),
                );
            }
        }
    });
}

#[test]
fn a_manifest_with_an_impossible_index_is_refused_despite_its_checksum() {
    let volume = filled(&mut Dice(1)).0.volume();
    let manifest = Manifest { base: u64::MAX, ..Manifest::load(&*volume).unwrap() };
    manifest.store(&*volume).unwrap();
    assert!(matches!(Inspected::of(volume), Err(StoreFault::Damaged(_))));
}

#[test]
fn the_rest_of_a_long_torn_commit_does_not_follow_a_short_one_in_its_place() {
    let volume = empty();
    let entry = |bytes| Bytes::from(vec![7; bytes]);
    let write = |keep, bytes| {
        Write { state: Bytes::new(), snapshot: None, keep, entries: vec![entry(bytes)] }.into()
    };
    let mut log = open(&volume).unwrap();
    log.write(write(0, 10)).and_then(|()| log.write(write(1, 50_000))).unwrap();
    overwrite(&log.entries.segments[0], SECTOR, &[0; SECTOR]);
    open(&volume).unwrap().write(write(1, 20)).unwrap();
    assert_eq!(Model::of(&volume).unwrap().entries, [entry(10), entry(20)]);
}

fn overwrite(segment: &Segment, offset: usize, bytes: &[u8]) {
    let Held { volume, name, .. } = &*segment.held;
    let mut file = volume.require(name, crate::datadir::volume::Access::Write).unwrap();
    file.write_at(offset as u64, bytes).unwrap();
}

/// Each of its 40 commits has `entry`.
fn of_several_segments(entry: &Bytes) -> Log {
    let mut log = open(&empty()).unwrap();
    for keep in 0..40 {
        let entries = vec![entry.clone()];
        log.write(Write { state: Bytes::new(), snapshot: None, keep, entries }.into()).unwrap();
    }
    assert!(log.entries.segments.len() > 1);
    log
}

#[test]
fn damage_after_the_start_is_found_before_an_entry_is_used() {
    let mut log = of_several_segments(&vec![7; 400].into());
    for segment in log.entries.segments.clone() {
        let Extent { first, .. } = segment.extent;
        assert_eq!(log.entries.read(first..=first, 1).unwrap().len(), 1);
        overwrite(&segment, 100, &[8]);
        assert!(matches!(log.entries.read(first..=first, 1), Err(StoreFault::Damaged(_))));
    }
}

#[test]
fn an_entry_that_this_process_wrote_is_read_without_the_rest_of_its_segment() {
    let entry = Bytes::from(vec![7; 400]);
    let mut log = of_several_segments(&entry);
    assert!(log.entries.segments[0].extent.sectors > 2);
    // Whatever read the second commit would be refused.
    overwrite(&log.entries.segments[0], SECTOR + 100, &[8]);
    assert_eq!(log.entries.read(1..=1, 1).unwrap(), [entry]);
    assert!(matches!(log.entries.read(2..=2, 1), Err(StoreFault::Damaged(_))));
}

#[test]
fn a_snapshot_gives_the_space_back_once_nobody_reads_it() {
    let (volume, _) = filled(&mut Dice(1));
    let mut log = open(&volume).unwrap();
    let (mut reader, segments) = (log.entries.clone(), log.entries.segments.len());
    let entries = reader.read(0..=u64::MAX, usize::MAX).unwrap();
    let snapshot = Some((1_000, "state".into()));
    log.write(Write { state: Bytes::new(), snapshot, keep: 1_000, entries: Vec::new() }.into())
        .unwrap();
    assert_eq!(volume.files().len(), 3 + segments);
    assert!(!entries.is_empty() && reader.read(0..=u64::MAX, usize::MAX).unwrap() == entries);
    drop(reader);
    assert_eq!(volume.files().len(), 3, "the manifest, the snapshot and one segment");
}

#[test]
fn a_log_that_grows_quickly_writes_over_the_old_files_that_nobody_reads() {
    for is_read in [false, true] {
        let volume = empty();
        let mut log = open(&volume).unwrap();
        let write = |log: &mut Log, keep: u64| {
            let snapshot = (keep == 40).then(|| (keep, "state".into()));
            let entries = vec![Bytes::from(vec![keep as u8; 400])];
            log.write(Write { state: Bytes::new(), snapshot, keep, entries }.into()).unwrap();
        };
        (0..40).for_each(|keep| write(&mut log, keep));
        let mut reader = is_read.then(|| log.entries.clone());
        write(&mut log, 40);
        let files = volume.files().len();
        (41..64).for_each(|keep| write(&mut log, keep));
        assert_eq!(volume.files().len() > files, is_read);
        assert_eq!(Model::of(&volume).unwrap().entries.len(), 24);
        assert!(reader.iter_mut().all(|it| it.read(1..=40, usize::MAX).unwrap().len() == 40));
    }
}
