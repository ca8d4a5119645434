//! The file that says which others make up the log. It is replaced whole, so that a new segment and
//! a new snapshot take effect at one moment, and a file that has gone is missed.

use std::io;

use ordercast_total::consensus::RestartPoint;
use serde::{Deserialize, Serialize};

use super::segment::{Extent, NUMBER_LIMIT};
use crate::datadir::{StoreFault, volume::Volume};

pub(in crate::datadir) const NAME: &str = "manifest";
pub(in crate::datadir) const DRAFT: &str = "manifest.new";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Oldest first.
    pub(super) segments: Vec<Extent>,
    /// The index of the snapshot, or 0.
    pub(super) base: u64,
    /// The file with the snapshot, and the one with the application's state if that is apart.
    pub(super) snapshot: Vec<Listed>,
    /// Oldest first.
    pub(super) restart_points: Vec<RestartPoint>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Listed {
    pub(super) name: String,
    pub(super) size: u64,
}

impl Manifest {
    pub(super) fn load(volume: &(dyn Volume + 'static)) -> Result<Self, StoreFault> {
        let bytes = volume.read_whole(NAME)?;
        let checked =
            bytes.split_last_chunk().filter(|(it, sum)| crc32fast::hash(it).to_le_bytes() == **sum);
        let manifest = checked.and_then(|(content, _)| postcard::from_bytes(content).ok());
        let invalid = || StoreFault::Damaged(format!("the file {NAME} is not valid"));
        manifest.filter(Self::is_in_range).ok_or_else(invalid)
    }

    fn is_in_range(&self) -> bool {
        let segments = self.segments.iter().flat_map(|extent| [extent.number, extent.first]);
        let restart_points = self.restart_points.iter().map(RestartPoint::index);
        segments.chain(restart_points).chain([self.base]).all(|number| number < NUMBER_LIMIT)
    }

    /// The files that it lists must be synced.
    pub(super) fn store(&self, volume: &dyn Volume) -> io::Result<()> {
        let mut bytes = postcard::to_allocvec(self).map_err(io::Error::other)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let mut file = volume.create(DRAFT)?;
        file.write_at(0, &bytes).and_then(|()| file.sync())?;
        drop(file);
        // The names that it lists must not be later than its own.
        volume.sync()?;
        volume.rename(DRAFT, NAME)?;
        volume.sync()
    }
}
