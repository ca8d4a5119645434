//! Which members have opted in to deletion.
//!
//! A member says so in the number that it draws for its run. Version 0.1.0 passes that on as it is,
//! so every node that knows of a member knows this too, and no packet changes its form.

use std::collections::{BTreeMap, BTreeSet};

use ordercast_protocol::Name;

use crate::{Health, Member, wire::Address};

/// The upper half of the run of a member that has opted in.
const MARK: u64 = u32::from_be_bytes(*b"del1") as u64;

pub(crate) fn mark_run(random: u64) -> u64 {
    MARK << 32 | random >> 32
}

#[derive(Debug)]
pub(crate) struct Census<A> {
    /// The members that are alive or suspect, this one included unless it is leaving.
    pub(super) present: BTreeSet<Name>,
    /// Those, and the dead.
    pub(super) known: BTreeSet<Name>,
    /// Where the other members are that have opted in, and are not dead. A leaver answers for a while.
    pub(super) addresses: BTreeMap<Name, A>,
    /// Where the other present members are that have opted in.
    pub(crate) peers: Vec<A>,
    /// The members that have not opted in, and have not left. The dead may only be cut off.
    pub(crate) outsiders: BTreeSet<Name>,
    outsider_addresses: BTreeSet<A>,
}

impl<A> Census<A> {
    /// Whether that member is present, and has opted in.
    pub(super) fn takes_part(&self, name: &Name) -> bool {
        self.present.contains(name) && !self.outsiders.contains(name)
    }
}

impl<A: Address> Census<A> {
    /// Takes each other member with its run.
    pub(crate) fn of<'a>(me: &Name, members: impl Iterator<Item = (&'a Member<A>, u64)>) -> Self
    where
        A: 'a,
    {
        let (addresses, peers, outsiders, outsider_addresses) = Default::default();
        let (present, known) = ([me.clone()].into(), [me.clone()].into());
        let mut census = Self { present, known, addresses, peers, outsiders, outsider_addresses };
        for (Member { name, address, health, .. }, run) in members {
            let has_opted_in = run >> 32 == MARK;
            if has_opted_in && *health != Health::Dead {
                census.addresses.insert(name.clone(), address.clone());
            } else if !has_opted_in && *health != Health::Left {
                census.outsiders.insert(name.clone());
            }
            if *health != Health::Left {
                census.known.insert(name.clone());
            }
            if health.is_present() {
                census.present.insert(name.clone());
                match has_opted_in {
                    true => census.peers.push(address.clone()),
                    false => drop(census.outsider_addresses.insert(address.clone())),
                }
            }
        }
        census
    }

    pub(crate) fn is_outsider(&self, address: &A) -> bool {
        self.outsider_addresses.contains(address)
    }

    pub(super) fn has_only_outsiders(&self) -> bool {
        self.peers.is_empty() && !self.outsider_addresses.is_empty()
    }
}
