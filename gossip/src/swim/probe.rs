//! The failure detector: one member a period, in shuffled turns, directly and then through others.

use std::collections::VecDeque;

use ordercast_protocol::{Name, Time};
use rand::{RngExt, seq::SliceRandom};

use super::{Context, Record, Swim};
use crate::wire::{Address, Signal};

/// Pings in one probe. All but the first also go through helpers. At 30% loss, the third cuts
/// the probes that fail by mistake from one in nine to one in forty.
const ATTEMPTS: u32 = 3;
const MAX_SELF_DOUBT: u32 = 7;
const MAX_RELAYS: usize = 256;

#[derive(Debug)]
struct Probe<A> {
    id: u32,
    target: Record<A>,
    attempts: u32,
    /// When the next probe starts.
    ends: Time,
    /// Whether some helper has answered, or none could be asked.
    network_works: bool,
}

/// A ping made for a peer: its id here, the peer, and its id there.
type Relay<A> = (u32, A, u32);

#[derive(Debug)]
pub(super) struct Prober<A> {
    pub(super) due: Time,
    /// Lifeguard's local health. A node that may itself be at fault accuses others more slowly.
    pub(super) self_doubt: u32,
    current: Option<Probe<A>>,
    turns: Vec<Name>,
    relays: VecDeque<Relay<A>>,
    last_id: u32,
}

impl<A> Prober<A> {
    pub(super) fn new(due: Time, last_id: u32) -> Self {
        let (turns, relays) = (Vec::new(), VecDeque::new());
        Self { due, self_doubt: 0, current: None, turns, relays, last_id }
    }

    pub(super) fn doubt_self(&mut self) {
        self.self_doubt = (self.self_doubt + 1).min(MAX_SELF_DOUBT);
    }

    pub(super) fn abandon(&mut self) {
        self.current = None;
    }

    pub(super) fn next_id(&mut self) -> u32 {
        self.last_id = self.last_id.wrapping_add(1);
        self.last_id
    }
}

impl<A: Address> Swim<A> {
    pub(super) fn advance_probe(&mut self, cx: &mut Context<A>) {
        if let Some(failed) = self.prober.current.take_if(|probe| probe.attempts == ATTEMPTS) {
            if !failed.network_works {
                self.prober.doubt_self();
                self.last_away = Some(cx.now);
            }
            self.roster.accuse(cx.now, cx.config, failed.target);
        }
        let period = cx.config.probe_period * (1 + self.prober.self_doubt);
        let Some(mut probe) = self.prober.current.take().or_else(|| {
            let (target, id) = (self.next_target(cx)?, self.prober.next_id());
            Some(Probe { id, target, attempts: 0, ends: cx.now + period, network_works: false })
        }) else {
            self.prober.due = cx.now + period;
            return;
        };
        let target = &probe.target.member;
        self.ping(cx, probe.id, &target.address, Some(&target.name));
        if probe.attempts > 0 {
            let count = cx.config.indirect_probes;
            let helpers =
                crate::engine::choose(self.roster.peers(), &target.address, count, cx.rng);
            probe.network_works |= helpers.is_empty();
            for helper in helpers {
                let (target, address) = (target.name.clone(), target.address.clone());
                cx.signal(&helper, Signal::PingFor { probe: probe.id, target, address });
            }
        }
        probe.attempts += 1;
        self.prober.due = cx.now + period / ATTEMPTS;
        self.prober.current = Some(probe);
    }

    fn next_target(&mut self, cx: &mut Context<A>) -> Option<Record<A>> {
        let present = |record: &&Record<A>| record.member.health.is_present();
        let turns = &mut self.prober.turns;
        while let Some(name) = turns.pop() {
            if let Some(record) = self.roster.get(&name).filter(present) {
                return Some(record.clone());
            }
        }
        turns.extend(self.roster.others().filter(present).map(|it| it.member.name.clone()));
        turns.shuffle(cx.rng);
        self.roster.get(&turns.pop()?).cloned()
    }

    /// Gives each newcomer a random place in this cycle, which may have minutes to run.
    pub(super) fn schedule_arrivals(&mut self, cx: &mut Context<A>) {
        let turns = &mut self.prober.turns;
        for name in self.roster.arrivals.drain(..) {
            if turns.len() < self.roster.table.len() {
                turns.push(name);
                let last = turns.len() - 1;
                turns.swap(last, cx.rng.random_range(0..=last));
            }
        }
    }

    pub(super) fn ping_for(
        &mut self,
        cx: &mut Context<A>,
        (asker, probe): (&A, u32),
        target: &Name,
        address: &A,
    ) {
        let id = self.prober.next_id();
        self.prober.relays.truncate(MAX_RELAYS - 1);
        self.prober.relays.push_front((id, asker.clone(), probe));
        cx.signal(asker, Signal::Receipt { probe });
        self.ping(cx, id, address, Some(target));
    }

    pub(super) fn take_receipt(&mut self, id: u32) {
        if let Some(probe) = self.prober.current.as_mut().filter(|probe| probe.id == id) {
            probe.network_works = true;
        }
    }

    pub(super) fn take_ack(&mut self, cx: &mut Context<A>, id: u32) {
        let prober = &mut self.prober;
        if let Some(probe) = prober.current.take_if(|probe| probe.id == id) {
            prober.self_doubt = prober.self_doubt.saturating_sub(1);
            prober.due = probe.ends;
        } else if let Some(index) = prober.relays.iter().position(|relay| relay.0 == id)
            && let Some((_, asker, probe)) = prober.relays.remove(index)
        {
            cx.signal(&asker, Signal::Ack { probe });
        }
    }
}
