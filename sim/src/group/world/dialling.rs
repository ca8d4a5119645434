//! How the processes of a wide campaign find each other. It follows the node's transport, at the
//! slowest pace that [`Group`] allows a driver.

use std::time::Duration;

use ordercast_protocol::{Group, GroupId, Name};

use super::host::{Host, Link};
use crate::Sim;
use crate::group::names::index;

/// How long a founder listens for a running group.
pub(super) const FOUNDING_WAIT: Duration = Duration::from_millis(1_250);
const REDIAL: Duration = Duration::from_millis(500);
const STANDINGS: Duration = Duration::from_secs(1);

/// What a process finds at another member's address.
pub(super) struct Address<'a> {
    pub(super) name: &'a Name,
    /// Whether it was started with this address.
    pub(super) is_configured: bool,
    /// Whether a dial is refused while no process runs there. If not, it goes unanswered.
    pub(super) refuses: bool,
}

/// Dials, and passes standings, as far as either is due. Returns the pairs of groups that met.
pub(super) fn dial<'a, G: Group<Message: Clone>>(
    sim: &mut Sim<Host<G>>,
    me: &Name,
    addresses: impl Iterator<Item = Address<'a>>,
) -> Vec<[GroupId; 2]> {
    let Some(host) = sim.get(me).filter(|_| !sim.is_paused(me)) else { return Vec::new() };
    let mut is_wanted: Vec<bool> = host.links.iter().map(|link| link.is_up).collect();
    for member in host.layer.contacts().iter().chain(&host.layer.founders()) {
        is_wanted[index(&member.name)] = true;
    }
    let (now, mut meetings) = (sim.now(), Vec::new());
    for Address { name, is_configured, refuses } in addresses.filter(|it| it.name != me) {
        let Some(link) = link(sim, me, name).filter(|link| link.due <= now) else { continue };
        if !is_configured && !is_wanted[index(name)] {
            continue;
        }
        link.due = now + REDIAL;
        let was_met = link.last_met.is_some();
        if !was_met && sim.get(name).is_none() {
            continue;
        }
        match (sim.is_cut(me, name), sim.is_cut(name, me)) {
            (true, true) => hang_up(sim, me, name),
            (true, false) | (false, true) => {}
            _ if sim.get(name).is_some() => meetings.extend(meet(sim, me, name)),
            _ if refuses => _ = sim.with(me, |host, now| host.layer.handle_refused(now, name)),
            _ => {}
        }
    }
    meetings
}

pub(super) fn hang_up<G: Group<Message: Clone>>(sim: &mut Sim<Host<G>>, one: &Name, other: &Name) {
    for (here, there) in [(one, other), (other, one)] {
        link(sim, here, there).into_iter().for_each(|link| link.is_up = false);
    }
}

fn link<'a, G: Group<Message: Clone>>(
    sim: &'a mut Sim<Host<G>>,
    here: &Name,
    there: &Name,
) -> Option<&'a mut Link> {
    Some(&mut sim.get_mut(here)?.links[index(there)])
}

/// Passes standings both ways, and links the two unless their groups differ.
fn meet<G: Group<Message: Clone>>(
    sim: &mut Sim<Host<G>>,
    one: &Name,
    other: &Name,
) -> Option<[GroupId; 2]> {
    let greeting = |name| {
        let host = sim.get(name).filter(|_| !sim.is_paused(name))?;
        Some((host.process, host.layer.group_id(), host.layer.standing()))
    };
    let (first, second) = (greeting(one)?, greeting(other)?);
    let rivals = first.1.zip(second.1).filter(|(one, other)| one != other);
    for (here, there, (process, _, standing)) in [(one, other, second), (other, one, first)] {
        sim.with(here, |Host { layer, links, .. }, now| {
            let link = &mut links[index(there)];
            if link.last_met.replace(process).is_some_and(|before| before != process) {
                layer.handle_refused(now, there);
            }
            standing.into_iter().for_each(|standing| layer.handle_standing(now, standing));
            let was_up = std::mem::replace(&mut link.is_up, rivals.is_none());
            link.due = now + if link.is_up { STANDINGS } else { REDIAL };
            if link.is_up && !was_up {
                layer.handle_connected(now, there.clone());
            }
        });
    }
    rivals.map(|(one, other)| [one.min(other), one.max(other)])
}
