//! Data directories: what consensus and gossip share, and the store of a consensus member.

mod background;
mod backup;
mod blocks;
mod closing;
pub(crate) mod database;
mod directory;
pub(crate) mod divergence;
mod error;
mod found;
pub(crate) mod gossip_tables;
mod identity;
mod inspection;
mod log;
mod overlay;
mod pledge;
mod recovery;
mod spool;
mod store;
mod stretch;
mod tables;
#[cfg(test)]
mod tests;
mod volume;
mod worker;

pub(crate) use self::{
    background::give_way,
    backup::{Draft, Export},
    directory::{Directory, Kind},
    identity::Identity,
    pledge::PledgeFile,
    spool::{Spooled, Spooler},
    store::{Claimant, Opened, Preview, Resume, Store},
    stretch::Stretch,
    volume::private,
    worker::Worker,
};
pub use self::{
    backup::{Backup, BackupError, BackupFault, Progress, RestoreError, Stage},
    error::{StoreError, StoreFault},
    inspection::{Holdings, Inspection},
    recovery::Recovery,
};
