//! A member votes or observes only if it was started or appointed to.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ordercast_protocol::{Member, Office, View};

use super::Fault;
use crate::group::{
    Campaign, Outcome,
    names::index,
    record::{Record, Step},
};

/// Checks every view, and counts in `outcome` what the observers went through.
pub(in crate::group) fn check(
    campaign: &Campaign,
    record: &Record,
    outcome: &mut Outcome,
) -> Result<(), Fault> {
    let (mut appointed, mut counted) = (HashSet::new(), BTreeSet::new());
    let mut views: BTreeMap<usize, &View> = BTreeMap::new();
    for (_, process, step) in &record.steps {
        match step {
            Step::Appoints(name, office) => _ = appointed.insert((name, *office)),
            Step::Delivered { .. } => {
                let is_me = |it: &Member| it.name == record.processes[*process].name;
                outcome.observed += views
                    .get(process)
                    .map_or(0, |view| view.observers.iter().filter(|it| is_me(it)).count());
            }
            Step::View(view) => {
                let has = |member: &Member, office| {
                    campaign.observes(index(&member.name)) == (office == Office::Observer)
                        || appointed.contains(&(&member.name, office))
                        || campaign.heals && office == Office::Voter
                };
                // An observer that is recovered, or is the last survivor, votes in the group it makes.
                let voters = view.members.iter().filter(|_| record.successors.is_empty());
                let observers = view.observers.iter().filter(|it| !has(it, Office::Observer));
                if let Some(member) =
                    voters.filter(|it| !has(it, Office::Voter)).chain(observers).next()
                {
                    return Err(Fault::Office { member: member.name.to_string(), view: view.id });
                }
                let before = views.insert(*process, view).filter(|it| it.id + 1 == view.id);
                if let Some(before) = before.filter(|_| counted.insert(view.id)) {
                    let moved = |from: &[Member], to: &[Member]| {
                        from.iter().filter(|it| to.contains(it)).count()
                    };
                    outcome.promotions += moved(&before.observers, &view.members);
                    outcome.demotions += moved(&before.members, &view.observers);
                }
            }
            _ => {}
        }
    }
    Ok(())
}
