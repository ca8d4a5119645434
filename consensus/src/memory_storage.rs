use std::collections::BTreeMap;

use bytes::Bytes;
use ordercast_protocol::Storage;

use crate::{
    coordinator::Consensus,
    storage::{InvalidStored, Request, Response, Stored, Write},
};

/// Storage in memory, for simulations, and the model of what real storage must do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MemoryStorage {
    state: Option<Bytes>,
    snapshot: Option<Bytes>,
    entries: BTreeMap<u64, Bytes>,
}

impl MemoryStorage {
    /// What a member would start from.
    ///
    /// # Errors
    /// The writes were not those of one member, in order.
    pub fn load(&self) -> Result<Stored, InvalidStored> {
        let Some(state) = &self.state else { return Ok(Stored::default()) };
        Stored::load(state, self.snapshot.clone(), self.entries.values())
    }
}

impl Storage<Consensus> for MemoryStorage {
    fn serve(&mut self, request: Request) -> Response {
        match request {
            Request::Write(Write { state, snapshot, keep, entries }) => {
                self.state = Some(state);
                if let Some((index, snapshot)) = snapshot {
                    self.snapshot = Some(snapshot);
                    self.entries = self.entries.split_off(&(index + 1));
                }
                self.entries.split_off(&(keep + 1));
                self.entries.extend((keep + 1..).zip(entries));
                Response::Written
            }
            Request::Read { indices, bytes } => {
                let mut size = 0;
                let entries = self.entries.range(indices).map(|(_, entry)| entry.clone());
                let wanted = |entry: &Bytes| {
                    size += entry.len();
                    size - entry.len() < bytes
                };
                Response::Entries(entries.take_while(wanted).collect())
            }
        }
    }
}
