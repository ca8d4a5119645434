//! The file that holds a member to one attempt at founding a group, through its restarts.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use ordercast_protocol::founding::Attempt;

use super::{Directory, StoreFault, directory::publish};

const NAME: &str = "pledge";
const FORMAT: u8 = 1;

/// It has the byte [`FORMAT`], the attempt in postcard, and the CRC-32 of both.
#[derive(Debug, Clone)]
pub(crate) struct PledgeFile {
    directory: PathBuf,
}

impl PledgeFile {
    pub(super) fn in_directory(directory: &Directory) -> Self {
        Self { directory: directory.path().to_owned() }
    }

    pub(super) fn load(&self) -> Result<Option<Attempt>, StoreFault> {
        let bytes = match fs::read(self.directory.join(NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let checked =
            bytes.split_last_chunk().filter(|(it, sum)| crc32fast::hash(it).to_le_bytes() == **sum);
        match checked.and_then(|(content, _)| postcard::from_bytes(content).ok()) {
            Some((FORMAT, attempt)) => Ok(Some(attempt)),
            _ => Err(StoreFault::Damaged(format!("the file {NAME} is not valid"))),
        }
    }

    /// This blocks.
    pub(crate) fn store(&self, pledge: &Attempt) -> Result<(), StoreFault> {
        let mut bytes = postcard::to_allocvec(&(FORMAT, pledge)).map_err(io::Error::other)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        publish(&self.directory, NAME, |mut file| {
            Ok(file.write_all(&bytes).and_then(|()| file.sync_all())?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes follow from `docs/formats.md`, and were not made by the code under test.
    #[test]
    fn a_pledge_keeps_its_bytes() {
        let (directory, golden) =
            (tempfile::tempdir().unwrap(), hex::decode("01016107ac029c4f972d").unwrap());
        let (file, path) =
            (PledgeFile { directory: directory.path().into() }, directory.path().join(NAME));
        fs::write(&path, &golden).unwrap();
        let attempt = file.load().unwrap().unwrap();
        assert_eq!(
            format!("{attempt:?}"),
            r#"Attempt { name: "a", incarnation: Incarnation(7), number: 300 }"#
        );
        fs::write(&path, &golden[1..]).unwrap();
        assert!(file.load().is_err());
        file.store(&attempt).unwrap();
        assert_eq!(fs::read(path).unwrap(), golden);
    }
}
