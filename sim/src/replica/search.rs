//! Looks for a seed that fails, and then for a shorter plan that fails in the same way.

use std::{ops::Range, time::Instant};

use super::{
    Cause, Failure,
    code::Code,
    failure::Fault,
    plan::{self, Plan, Step},
    replay, transcript,
    world::World,
};
use crate::shrink;

/// How many runs are kept, and replayed once the system's time has moved on.
const REPLAYED_RUNS: usize = 16;
/// A machine that is not deterministic may pass a plan by chance.
const TRIALS: usize = 3;

pub(super) struct Search<'a> {
    pub(super) codes: &'a [Code],
    pub(super) members: usize,
}

struct Failed<'a> {
    plan: Plan,
    world: World<'a>,
    fault: Fault,
}

impl<'a> Search<'a> {
    pub(super) fn run(&self, seeds: Range<u64>) -> Result<(), Failure> {
        let (mut kept, mut kept_at) = (Vec::new(), Instant::now());
        for seed in seeds {
            let plan = plan::draw(seed, self.members, self.codes.len());
            match self.play(seed, &plan) {
                (world, Err(fault)) => {
                    return Err(self.report(seed, self.shrink(seed, Failed { plan, world, fault })));
                }
                (world, Ok(())) if kept.len() < REPLAYED_RUNS => {
                    kept.push((seed, plan, world));
                    kept_at = Instant::now();
                }
                _ => {}
            }
        }
        replay::wait_for_tick(kept_at);
        kept.into_iter().try_for_each(|(seed, plan, mut world)| {
            replay::check(&mut world)
                .map_err(|fault| self.report(seed, Failed { plan, world, fault }))
        })
    }

    fn play(
        &self,
        seed: u64,
        plan: &[(std::time::Duration, Step)],
    ) -> (World<'a>, Result<(), Fault>) {
        let mut world = World::new(self.codes, self.members, seed);
        let played = world.play(plan);
        (world, played)
    }

    fn shrink(&self, seed: u64, mut shortest: Failed<'a>) -> Failed<'a> {
        let (cause, begun) = (shortest.fault.cause, shortest.world.history.steps_begun);
        let mut fails = |plan: &[_]| {
            let failed = (0..TRIALS).find_map(|_| match self.play(seed, plan) {
                (world, Err(fault)) if fault.cause == cause => Some((world, fault)),
                _ => None,
            });
            failed
                .map(|(world, fault)| shortest = Failed { plan: plan.to_vec(), world, fault })
                .is_some()
        };
        let whole = plan::draw(seed, self.members, self.codes.len());
        let before = &whole[..begun.min(whole.len() - 1)];
        let start = if fails(before) { before.to_vec() } else { whole };
        shrink(start, fails);
        shortest
    }

    /// Each trial of a coarse clock takes a second, so all are made at once: ever more of the commands.
    fn shrink_by_replay(&self, seed: u64, failed: Failed<'a>) -> Failed<'a> {
        let mut commands = failed.plan.clone();
        commands.retain(|(_, step)| matches!(step, Step::Command { .. }));
        let singles = commands.iter().take(REPLAYED_RUNS).map(|step| vec![*step]);
        let prefixes = (1..8).map(|power| commands[..commands.len().min(1 << power)].to_vec());
        let runs: Vec<_> = singles.chain(prefixes).map(|it| (self.play(seed, &it), it)).collect();
        replay::wait_for_tick(Instant::now());
        let mut shorter = runs.into_iter().filter_map(|((mut world, played), plan)| {
            let fault = played.and_then(|()| replay::check(&mut world)).err()?;
            Some(Failed { plan, world, fault })
        });
        shorter.find(|it| it.plan.len() < failed.plan.len()).unwrap_or(failed)
    }

    fn report(&self, seed: u64, mut failed: Failed<'a>) -> Failure {
        let cause = replay::diagnose(&failed.world, &failed.fault);
        if cause == Cause::Clock && failed.plan.len() > 1 {
            failed = self.shrink_by_replay(seed, failed);
        }
        let Fault { position, members, description, .. } = failed.fault;
        let transcript = transcript::write(&failed.world, position);
        Failure { seed, position, members, description, cause, transcript }
    }
}
