//! Cuts a commit into sectors, and tells a commit that a crash has torn from one that is damaged.
//!
//! A *commit* is what one sync makes durable. It starts a new sector, so no sector changes
//! once it holds anything that has been acknowledged. A disk writes a sector whole or not at all, in
//! any order. A crash thus leaves some sectors of the last commit unwritten, and nothing else. Any sector
//! that is neither unwritten nor right is damage, and so is an unwritten one before a later commit.
//!
//! An *unwritten* sector is all zeros, or is a right one that an earlier segment has left in the file.

use std::ops::Range;

use crc32fast::Hasher;

pub(super) const SECTOR: usize = 512;
/// After these come four numbers: the segment's, the commit's first sector, its count of sectors, and
/// a checksum.
pub(super) const PAYLOAD: usize = SECTOR - 4 * size_of::<u32>();
const CHECKED: usize = SECTOR - size_of::<u32>();

/// The number of a sector that is not as it was written.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Damage(pub(super) u32);

/// It depends on the place, so that a sector from elsewhere is not taken for this one.
fn checksum(sector: u32, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = Hasher::new_with_initial(sector);
    hasher.update(&bytes[..CHECKED]);
    hasher.finalize().to_le_bytes()
}

/// Replaces `sectors` with a commit that starts at sector `first`, and holds `pieces` end to end.
pub(super) fn encode<'a>(
    (segment, first): (u64, u32),
    pieces: impl Iterator<Item = &'a [u8]>,
    sectors: &mut Vec<u8>,
) {
    sectors.clear();
    for mut piece in pieces {
        while let Some((head, rest)) = piece.split_at_checked(PAYLOAD - sectors.len() % SECTOR) {
            sectors.extend_from_slice(head);
            sectors.extend_from_slice(&[0; SECTOR - PAYLOAD]);
            piece = rest;
        }
        sectors.extend_from_slice(piece);
    }
    sectors.resize(sectors.len().next_multiple_of(SECTOR), 0);
    let count = (sectors.len() / SECTOR) as u32;
    for (number, sector) in (first..).zip(sectors.as_chunks_mut::<SECTOR>().0) {
        sector[PAYLOAD..CHECKED]
            .copy_from_slice([segment as u32, first, count].map(u32::to_le_bytes).as_flattened());
        let checksum = checksum(number, sector);
        sector[CHECKED..].copy_from_slice(&checksum);
    }
}

/// The sectors of the commit that this one belongs to, or `None` if it is unwritten.
fn commit_of(
    segment: u64,
    number: u32,
    sector: &[u8; SECTOR],
) -> Result<Option<Range<u32>>, Damage> {
    let (words, _) = sector[PAYLOAD..].as_chunks();
    let [owner, first, count] = [words[0], words[1], words[2]].map(u32::from_le_bytes);
    let commit = first..first.saturating_add(count);
    if commit.contains(&number) && words[3] == checksum(number, sector) {
        Ok((owner == segment as u32).then_some(commit))
    } else if *sector == [0; SECTOR] {
        Ok(None)
    } else {
        Err(Damage(number))
    }
}

/// The whole commits in a segment's `file`. What follows them is unwritten, or one torn commit.
pub(super) fn scan(segment: u64, file: &[u8]) -> Result<Vec<Range<u32>>, Damage> {
    let (mut commits, mut end) = (Vec::new(), 0);
    // The commit that starts at `end`, and how many of its sectors have been seen.
    let mut open: Option<(Range<u32>, usize)> = None;
    for (number, sector) in (0..).zip(file.as_chunks().0) {
        let Some(commit) = commit_of(segment, number, sector)? else { continue };
        let (expected, seen) = open.get_or_insert((commit.clone(), 0));
        if commit.start != end || commit != *expected {
            return Err(Damage(end));
        }
        *seen += 1;
        if *seen == commit.len() {
            (end, open) = (commit.end, None);
            commits.push(commit);
        }
    }
    Ok(commits)
}

/// Checks sectors of whole commits, of which the first has this number.
pub(super) fn verify((segment, first): (u64, u32), sectors: &[u8]) -> Result<(), Damage> {
    for (number, sector) in (first..).zip(sectors.as_chunks().0) {
        commit_of(segment, number, sector)?.ok_or(Damage(number))?;
    }
    Ok(())
}

/// Leaves only the payloads, end to end.
pub(super) fn strip(mut sectors: Vec<u8>) -> Vec<u8> {
    let count = sectors.len() / SECTOR;
    for number in 1..count {
        sectors.copy_within(number * SECTOR..number * SECTOR + PAYLOAD, number * PAYLOAD);
    }
    sectors.truncate(count * PAYLOAD);
    sectors
}
