//! The files of a durable member: the manifest, the segments of its log, and its snapshot.
//!
//! Most changes are checksummed again, or none would get past that.
#![no_main]

use std::{fs, path::Path, sync::LazyLock};

use crc32fast::Hasher;
use ordercast::{Inspection, Recovery};
use ordercast_fuzz::Input;
use tempfile::TempDir;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../node/tests/fixtures/data-format-2");
const SECTOR: usize = 512;

static FILES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    let mut files: Vec<_> = fs::read_dir(STORED).unwrap().flatten().map(read).collect();
    files.sort();
    files
});

/// Changes what lies before the checksum at the end of `bytes`.
fn alter(input: &mut Input, bytes: &[u8], place: u32, keeps_length: bool) -> Vec<u8> {
    let mut content = bytes[..bytes.len().saturating_sub(4)].to_vec();
    let length = content.len();
    match input.flag() {
        true => input.falsify(&mut content),
        false => content = input.splice(content),
    }
    if keeps_length {
        content.resize(length, 0);
    }
    let mut checksum = Hasher::new_with_initial(place);
    checksum.update(&content);
    [&content[..], &checksum.finalize().to_le_bytes()].concat()
}

fn damage(input: &mut Input, name: &str, bytes: &mut Vec<u8>) {
    if input.below(8) == 0 {
        *bytes = input.splice(bytes.clone());
    } else if name.starts_with("log-") && bytes.len() >= SECTOR {
        let number = input.below(bytes.len() / SECTOR);
        let sector = &mut bytes[number * SECTOR..][..SECTOR];
        let altered = alter(input, sector, number as u32, true);
        sector.copy_from_slice(&altered);
    } else {
        *bytes = alter(input, bytes, 0, name != "manifest");
    }
}

fn open(directory: &Path) -> bool {
    drop(Recovery::open(directory).map(|it| (it.last(), it.dropped().count())));
    Inspection::of(directory).is_ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (input, mut files, directory) = (&mut Input(bytes), FILES.clone(), TempDir::new().unwrap());
    for _ in 0..input.below(4) {
        let (name, bytes) = &mut files[input.below(FILES.len())];
        damage(input, name, bytes);
    }
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    assert!(open(directory.path()) || files != *FILES, "a sound directory was refused");
});
