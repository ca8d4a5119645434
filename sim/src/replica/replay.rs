//! Applies the order of a finished run again, to see what depends on more than that order.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
    time::{Duration, Instant},
};

use super::{Cause, code::Event, failure::Fault, value::Value, world::World};

/// A whole run takes milliseconds, so a machine that reads the time in seconds sees it stand still.
const CLOCK_TICK: Duration = Duration::from_millis(1010);
/// Enough that results which vary at random are not in ascending order by chance.
const REPLAYS: usize = 32;

pub(super) fn wait_for_tick(since: Instant) {
    thread::sleep(CLOCK_TICK.saturating_sub(since.elapsed()));
}

/// Compares a replay with what the members did.
pub(super) fn check(world: &mut World<'_>) -> Result<(), Fault> {
    let Some(comparison) = &mut world.comparison else { return Ok(()) };
    for (code, mut replica) in comparison.earliest() {
        let all = world.order.deliveries(0..world.order.entries.len());
        for delivery in all.take(world.history.positions.len()).skip(replica.position() as usize) {
            let event = Event::Deliver(delivery.clone());
            // Older code stops where the version rises.
            let Ok(()) = replica.handle_event(event.clone()) else { break };
            let calls = replica.take_calls();
            comparison.observe("a replay a second later", code, &*replica, &event, calls)?;
        }
    }
    Ok(())
}

/// Why replicas differed: by chance or by the clock if replays differ too, or else as `fault` says.
pub(super) fn diagnose(world: &World<'_>, fault: &Fault) -> Cause {
    if !matches!(fault.cause, Cause::Snapshot | Cause::Version) {
        return fault.cause;
    }
    let replay = || catch_unwind(AssertUnwindSafe(|| results(world, fault))).ok();
    let varies = |replays: &[_]| replays.windows(2).any(|pair| pair[0] != pair[1]);
    let mut replays: Vec<_> = (0..REPLAYS).map(|_| replay()).collect();
    if varies(&replays) {
        return if replays.is_sorted() { Cause::Clock } else { Cause::Randomness };
    }
    wait_for_tick(Instant::now());
    replays.push(replay());
    if varies(&replays) { Cause::Clock } else { fault.cause }
}

/// The outputs and states of each code up to the position of `fault`.
fn results(world: &World<'_>, fault: &Fault) -> Vec<Value> {
    let mut results = Vec::new();
    let Some(comparison) = &world.comparison else { return results };
    for (_, mut replica) in comparison.earliest() {
        let all = world.order.deliveries(0..world.order.entries.len());
        for delivery in all.take(fault.position as usize).skip(replica.position() as usize) {
            let Ok(()) = replica.handle_event(Event::Deliver(delivery.clone())) else { break };
            let calls = replica.take_calls();
            if !calls.is_empty() {
                results.push(Value::Integer(replica.position().into()));
                results.extend(calls.into_iter().filter_map(|it| Some(it.applied?.output)));
                // A correct snapshot may list a `HashMap` in any order.
                let state = replica.state();
                results.push(if fault.is_reordering { state } else { state.sorted() });
            }
        }
    }
    results
}
