//! A file system that can fail at any step, and then lose whatever was not synced.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use super::{Access, OpenFile, Volume};

const SECTOR: usize = 512;

/// A seeded source of choices.
#[derive(Debug)]
pub(in crate::datadir) struct Dice(pub(in crate::datadir) u64);

impl Dice {
    pub(in crate::datadir) fn below(&mut self, limit: u64) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }
}

#[derive(Debug, Clone, Default)]
struct Inode {
    synced: Vec<u8>,
    present: Vec<u8>,
    /// What it has been after each change since the last sync.
    unsynced: Vec<Vec<u8>>,
    /// Sectors that a sync has failed to write. Linux keeps them in its cache, and never tries again.
    abandoned: BTreeSet<usize>,
}

impl Inode {
    fn sector(bytes: &[u8], number: usize) -> &[u8] {
        bytes.chunks(SECTOR).nth(number).unwrap_or_default()
    }

    fn abandon_unsynced(&mut self) {
        let Self { synced, present, abandoned, .. } = self;
        let is_unsynced = |it: &usize| Self::sector(synced, *it) != Self::sector(present, *it);
        abandoned.extend((0..present.len().div_ceil(SECTOR)).filter(is_unsynced));
    }

    fn sync(&mut self) {
        let before = std::mem::replace(&mut self.synced, self.present.clone());
        for number in &self.abandoned {
            let sector = self.synced.chunks_mut(SECTOR).nth(*number).unwrap_or_default();
            let old = Self::sector(&before, *number).iter().chain(std::iter::repeat(&0));
            sector.iter_mut().zip(old).for_each(|(to, from)| *to = *from);
        }
        self.unsynced.clear();
    }
}

/// Each name with its new file, or with none. A rename is one change.
type Renaming = Vec<(String, Option<usize>)>;

#[derive(Debug, Clone, Default)]
struct State {
    inodes: Vec<Inode>,
    synced: BTreeMap<String, usize>,
    present: BTreeMap<String, usize>,
    unsynced: Vec<Renaming>,
    /// How many more changes and syncs succeed, if that is limited.
    allowance: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub(in crate::datadir) struct Simulated(Arc<Mutex<State>>);

#[derive(Debug)]
struct File(Simulated, usize);

fn rename(names: &mut BTreeMap<String, usize>, renaming: &Renaming) {
    for (name, inode) in renaming.iter().cloned() {
        names.remove(&name);
        names.extend(inode.map(|inode| (name, inode)));
    }
}

impl Simulated {
    pub(in crate::datadir) fn volume(&self) -> Arc<dyn Volume> {
        Arc::new(self.clone())
    }

    pub(in crate::datadir) fn fail_after(&self, steps: Option<usize>) {
        self.state().allowance = steps;
    }

    /// What is there once the process alone has died, or has stopped at a failure.
    pub(in crate::datadir) fn after_a_kill(&self) -> Self {
        Self(Arc::new(Mutex::new(State { allowance: None, ..self.state().clone() })))
    }

    /// What is there once the power is back. Each unsynced change of a name has happened or not. Each
    /// sector, and each file's size, is as it was at some moment since that file's last sync.
    pub(in crate::datadir) fn after_a_power_cut(&self, dice: &mut Dice) -> Self {
        let state = self.state();
        let mut names = state.synced.clone();
        state.unsynced.iter().filter(|_| dice.below(2) == 0).for_each(|it| rename(&mut names, it));
        // Losing each sector with even odds would hardly ever lose just one, or all.
        let odds = [2, 2, 8, 1000][dice.below(4) as usize];
        let inodes = state.inodes.iter().map(|Inode { synced, present, unsynced, .. }| {
            let versions = Vec::from_iter(std::iter::once(synced).chain(unsynced));
            let mut pick = || {
                if dice.below(odds) > 0 {
                    present
                } else {
                    versions[dice.below(versions.len() as u64) as usize]
                }
            };
            let mut bytes = vec![0; pick().len()];
            for (number, sector) in bytes.chunks_mut(SECTOR).enumerate() {
                let version = pick().get(number * SECTOR..).unwrap_or_default();
                sector.iter_mut().zip(version).for_each(|(to, from)| *to = *from);
            }
            Inode { synced: bytes.clone(), present: bytes, ..Inode::default() }
        });
        let (inodes, synced) = (inodes.collect(), names.clone());
        Self(Arc::new(Mutex::new(State { inodes, synced, present: names, ..State::default() })))
    }

    pub(in crate::datadir) fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        state
            .present
            .iter()
            .map(|(name, inode)| (name.clone(), state.inodes[*inode].present.clone()))
            .collect()
    }

    pub(in crate::datadir) fn of(files: BTreeMap<String, Vec<u8>>) -> Self {
        let volume = Self::default();
        for (name, bytes) in files {
            let mut file = volume.create(&name).unwrap();
            file.write_at(0, &bytes).and_then(|()| file.sync()).unwrap();
        }
        volume.sync().unwrap();
        volume
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn step(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if let Some(allowance) = &mut state.allowance {
            *allowance = allowance.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(state)
    }

    fn change_names(&self, change: impl FnOnce(&mut State) -> Option<Renaming>) -> io::Result<()> {
        let state = &mut *self.step()?;
        let renaming = change(state).ok_or(io::ErrorKind::NotFound)?;
        rename(&mut state.present, &renaming);
        state.unsynced.push(renaming);
        Ok(())
    }
}

impl Volume for Simulated {
    fn create(&self, name: &str) -> io::Result<Box<dyn OpenFile>> {
        self.change_names(|state| {
            state.inodes.push(Inode::default());
            Some(vec![(name.into(), Some(state.inodes.len() - 1))])
        })?;
        self.open(name, Access::Write)
    }

    fn open(&self, name: &str, _: Access) -> io::Result<Box<dyn OpenFile>> {
        Ok(Box::new(File(
            self.clone(),
            *self.state().present.get(name).ok_or(io::ErrorKind::NotFound)?,
        )))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_names(|state| {
            Some(vec![(from.into(), None), (to.into(), Some(*state.present.get(from)?))])
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_names(|_| Some(vec![(name.into(), None)]))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.state().present.keys().cloned().collect())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.step()?;
        state.synced.clone_from(&state.present);
        state.unsynced.clear();
        Ok(())
    }

    fn discard(&self, name: String) {
        _ = self.remove(&name);
    }
}

impl File {
    fn change(&self, place: Range<usize>, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let inode = &mut self.0.step()?.inodes[self.1];
        inode.abandoned.retain(|number| !place.contains(&(number * SECTOR)));
        change(&mut inode.present);
        inode.unsynced.push(inode.present.clone());
        Ok(())
    }
}

impl OpenFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.state().inodes[self.1].present.len() as u64)
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.change(size as usize..usize::MAX, |bytes| bytes.resize(size as usize, 0))
    }

    fn read_at(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let bytes = &self.0.state().inodes[self.1].present;
        io::Read::read_exact(&mut bytes.get(offset as usize..).unwrap_or_default(), into)
    }

    fn write_at(&mut self, offset: u64, new: &[u8]) -> io::Result<()> {
        let place = offset as usize..offset as usize + new.len();
        self.change(place.clone(), |bytes| {
            bytes.resize(bytes.len().max(place.end), 0);
            bytes[place].copy_from_slice(new);
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        let outcome = self.0.step().map(drop);
        let inode = &mut self.0.state().inodes[self.1];
        outcome.inspect(|()| inode.sync()).inspect_err(|_| inode.abandon_unsynced())
    }
}
