//! The checks across logs. Each log is compared with each other one, since `[A]`, `[A, B]` and
//! `[A, C]` all agree with the first.

use std::collections::{BTreeMap, BTreeSet};

use ordercast::Order;

use super::{
    Fault,
    log::{End, Log, Stint},
    messages::{Messages, RunIndex},
};

fn stints(logs: &[Log]) -> impl Iterator<Item = (&Log, &Stint)> {
    logs.iter().flat_map(|log| log.stints.iter().map(move |stint| (log, stint)))
}

/// A view has the same members everywhere, and all who pass from it to the next have delivered the
/// same messages in between.
pub(super) fn views(logs: &[Log], messages: &Messages) -> Result<(), Fault> {
    let mut orders = logs.iter().filter_map(|log| Some((&log.name, log.order?)));
    if let Some((first, order)) = orders.next()
        && let Some((name, other)) = orders.find(|(_, other)| *other != order)
    {
        return Err(format!("{first} has order {order}, but {name} has order {other}"));
    }
    let mut views = BTreeMap::new();
    for (log, (id, members)) in logs.iter().flat_map(|l| l.views.iter().map(move |v| (l, v))) {
        let (first, known) = *views.entry(id).or_insert((&log.name, members));
        if known != members {
            let name = &log.name;
            return Err(format!(
                "disagreement: view {id} is {known:?} in {first}, but {members:?} in {name}"
            ));
        }
    }
    let mut passed = BTreeMap::new();
    // Positions say more, and a consensus member that replays its log does so in the current view.
    for (log, stint) in stints(logs).filter(|(log, _)| log.order != Some(Order::Consensus)) {
        let (Some(view), End::View(next)) = (stint.view, stint.end) else { continue };
        let (first, known) = *passed.entry((view, next)).or_insert((log, stint));
        for ((has, more), (lacks, less)) in
            [((first, known), (log, stint)), ((log, stint), (first, known))]
        {
            if let Some((run, seq)) = first_extra(more, less) {
                let (message, has, lacks) = (messages.describe(run, seq), &has.name, &lacks.name);
                return Err(format!(
                    "disagreement: between views {view} and {next}, {has} has {message} and \
                     {lacks} does not"
                ));
            }
        }
    }
    Ok(())
}

/// A message that is in `more` and not in `less`.
fn first_extra(more: &Stint, less: &Stint) -> Option<(RunIndex, u64)> {
    more.seqs.iter().find_map(|(run, seqs)| match less.seqs.get(run) {
        Some(other) if other.contains(&seqs.start) => {
            (other.end < seqs.end).then_some((*run, other.end))
        }
        _ => Some((*run, seqs.start)),
    })
}

/// No position has two messages. Gives a note for each difference that the order allows: without
/// safe delivery, a member that was dropped from a view may have delivered what the rest never did.
pub(super) fn positions(
    logs: &[Log],
    messages: &Messages,
    complete: bool,
) -> Result<Vec<String>, Fault> {
    let passed = stints(logs).filter(|(_, stint)| matches!(stint.end, End::View(_)));
    let outlived: BTreeSet<_> = passed.filter_map(|(_, stint)| stint.view).collect();
    let was_dropped = |&(log, stint): &(&Log, &Stint)| {
        let is_last = log.stints.last().is_some_and(|last| std::ptr::eq(last, stint));
        let crashed = stint.end == End::Unknown
            && !(complete && is_last)
            && stint.view.is_some_and(|view| outlived.contains(&view));
        !log.safe && log.order != Some(Order::Consensus) && (crashed || stint.end == End::Excluded)
    };
    let mut ordered: Vec<_> = stints(logs).filter(|(_, s)| !s.senders.is_empty()).collect();
    ordered.sort_by_key(|(_, stint)| stint.after);

    let (mut notes, mut faults) = (BTreeSet::new(), BTreeMap::new());
    for (index, one) in ordered.iter().enumerate() {
        let end = one.1.after + one.1.senders.len() as u64;
        for other in ordered[index + 1..].iter().take_while(|(_, stint)| stint.after < end) {
            let shared = entries(one.1).skip((other.1.after - one.1.after) as usize);
            let Some((x, y)) = shared.zip(entries(other.1)).find(|(x, y)| x != y) else { continue };
            if let Some((log, _)) = [one, other].into_iter().find(|stint| was_dropped(stint)) {
                notes.insert(format!(
                    "{} differs from position {} on, in a view that its member did not outlive; \
                     --safe prevents that",
                    log.name, x.0
                ));
            } else {
                let (first, second) = (messages.describe(x.1, x.2), messages.describe(y.1, y.2));
                let fault = format!("{first} in {}, but {second} in {}", one.0.name, other.0.name);
                faults.entry(x.0).or_insert(fault);
            }
        }
    }
    match faults.first_key_value() {
        Some((position, fault)) => Err(format!("disagreement: position {position} is {fault}")),
        None => Ok(notes.into_iter().collect()),
    }
}

/// Each delivery that has a position, as that position, run and number.
fn entries(stint: &Stint) -> impl Iterator<Item = (u64, RunIndex, u64)> {
    let mut seqs = stint.seqs.clone();
    stint.senders.iter().enumerate().filter_map(move |(index, run)| {
        let seq = seqs.get_mut(run)?.find(|seq| !stint.causal_only.contains(&(*run, *seq)))?;
        Some((stint.after + 1 + index as u64, *run, seq))
    })
}

/// Each log has every message of the others, apart from history that it skipped.
pub(super) fn completeness(logs: &[Log], messages: &Messages) -> Result<(), Fault> {
    let Some(longest) = logs.iter().max_by_key(|log| log.position) else { return Ok(()) };
    if let Some(log) = logs.iter().find(|log| log.position < longest.position) {
        return Err(format!(
            "incomplete: {} ends at position {}, but {} goes on to {}",
            log.name, log.position, longest.name, longest.position
        ));
    }
    let has_causal_only = stints(logs).any(|(_, stint)| !stint.causal_only.is_empty());
    for log in logs.iter().filter(|_| longest.position == 0 || has_causal_only) {
        let first_view = |from: usize| log.stints[from..].iter().find_map(|stint| stint.view);
        let owes_from = log.resumed_at.map(|from| first_view(from).unwrap_or(u64::MAX));
        let owed = stints(logs).filter(|(_, s)| s.end != End::Excluded && s.view >= owes_from);
        for (other, stint) in owed {
            for (run, seqs) in &stint.seqs {
                let held = log.held.get(run).filter(|held| held.start <= seqs.start);
                let missing = held.map_or(seqs.start, |held| held.end);
                if missing < seqs.end {
                    let (message, name) = (messages.describe(*run, missing), &log.name);
                    return Err(format!(
                        "incomplete: {name} lacks {message}, which {} has",
                        other.name
                    ));
                }
            }
        }
    }
    Ok(())
}
