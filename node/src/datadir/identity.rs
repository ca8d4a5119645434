//! Whose data a directory holds. It is a file of its own, so that refusing needs no database, and
//! so that a database that has gone is missed.

use ordercast_protocol::{Incarnation, Name};

use super::StoreFault;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) name: Name,
    pub(crate) group: Name,
    pub(crate) incarnation: Incarnation,
}

impl Identity {
    /// Refuses the data of this owner to any other member.
    pub(crate) fn admit(&self, me: &Self) -> Result<(), StoreFault> {
        if self.name != me.name {
            Err(StoreFault::OtherMember(self.name.clone()))
        } else if self.group != me.group {
            Err(StoreFault::OtherGroup(self.group.clone()))
        } else {
            Ok(())
        }
    }

    pub(super) fn text(&self, format: u32) -> String {
        format!("{}checksum {}\n", self.fields(format), self.checksum(format))
    }

    /// Also gives the format that the text states.
    pub(super) fn parse(text: &str, file: &str, newest: u32) -> Result<(Self, u32), StoreFault> {
        let mut words = text.split_whitespace();
        let mut field = |key| (words.next() == Some(key)).then(|| words.next()).flatten();
        let format = field("format").and_then(|format| format.parse().ok());
        if let Some(format) = format.filter(|format| *format > newest) {
            return Err(StoreFault::Format(format));
        }
        let mut rest = || {
            let (name, group) = (field("name")?.parse().ok()?, field("group")?.parse().ok()?);
            let incarnation = Incarnation(u64::from_str_radix(field("incarnation")?, 16).ok()?);
            let identity = Self { name, group, incarnation };
            (field("checksum")? == identity.checksum(format?)).then_some(identity)
        };
        rest()
            .zip(format)
            .ok_or_else(|| StoreFault::Damaged(format!("the file {file} is not valid")))
    }

    fn fields(&self, format: u32) -> String {
        let Self { name, group, incarnation } = self;
        format!("format {format}\nname {name}\ngroup {group}\nincarnation {incarnation}\n")
    }

    /// A member that came back under an altered identity would never be recognised.
    fn checksum(&self, format: u32) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, self.fields(format).as_bytes());
        hex::encode(&digest.as_ref()[..8])
    }
}
