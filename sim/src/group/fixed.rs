//! The campaign for a fixed group: the same plans, less the changes of membership.

use std::fmt::Write;
use std::time::Duration;

use ordercast_protocol::{Broadcast, Event, MemberId, Seat, Time};

use super::world::network;
use super::{Action, Campaign, Failure, Fault, Outcome, Target, catch_panic};
use crate::{History, Mark, Probe, Sim};

/// One message in this many is answered by whoever sees it, which makes chains of causes.
const ANSWER_ONE_IN: u32 = 5;
const MOST_ANSWERS: usize = 60;

/// A layer for a fixed group that carries the checkers' messages.
pub trait FixedLayer:
    Broadcast<Peer = MemberId, Sender = MemberId, Payload = Probe, Message: Clone>
{
}

impl<L> FixedLayer for L where
    L: Broadcast<Peer = MemberId, Sender = MemberId, Payload = Probe, Message: Clone>
{
}

impl Campaign {
    /// Plays the plan of `seed` on a fixed group of the founders, and checks its [`History`].
    ///
    /// Members crash only in every third seed, and never restart. Eventual delivery is demanded
    /// unless the order may stop without one of the dead: its leader, or anyone if it is
    /// [safe](Self::safe) or a [total](Self::total) order with no leader. Then the outcome is
    /// [`stranded`](Outcome::stranded).
    ///
    /// # Errors
    /// The layer broke a guarantee, or panicked.
    pub fn run_fixed<L: FixedLayer>(
        &self,
        seed: u64,
        make: impl FnMut(Seat) -> L,
    ) -> Result<Outcome, Failure> {
        self.play_fixed(seed, &self.plan(seed), make, |_| None)
    }

    /// Like [`run_fixed`](Self::run_fixed), with any plan. If the campaign is
    /// [traced](Self::traced), the trace has the packets to which `label` gives a name.
    ///
    /// # Errors
    /// As for `run_fixed`.
    pub fn play_fixed<L: FixedLayer>(
        &self,
        seed: u64,
        plan: &[(Duration, Action)],
        mut make: impl FnMut(Seat) -> L,
        label: impl Fn(&L::Message) -> Option<String> + 'static,
    ) -> Result<Outcome, Failure> {
        let mut sim = Sim::new(seed, network(0, 0, self.faults_for / 200));
        if self.traced {
            sim.record(label);
        }
        Seat::all(self.founders).for_each(|seat| sim.add(seat.me(), make(seat)));
        let members = Members {
            history: History::new(self.founders),
            stalled: vec![false; self.founders],
            answers: 0,
            marks: Vec::new(),
        };
        let mut world = World { campaign: self, sim, members, crashes: seed.is_multiple_of(3) };
        catch_panic(|| world.play(plan)).map_err(|fault| Failure {
            seed,
            fault,
            transcript: world.transcript(),
            trace: world.sim.trace().cloned().map(Box::new),
        })
    }
}

struct World<'a, L: FixedLayer> {
    campaign: &'a Campaign,
    sim: Sim<L>,
    members: Members,
    crashes: bool,
}

/// The applications.
struct Members {
    history: History,
    stalled: Vec<bool>,
    answers: usize,
    /// What they did since the trace was last brought up to date.
    marks: Vec<(MemberId, Mark, Probe)>,
}

impl Members {
    fn send(&mut self, member: MemberId, layer: &mut impl FixedLayer, size: usize) {
        let sent = self.history.send(member, size as u32, |probe| layer.broadcast(probe).is_ok());
        self.marks.extend(sent.map(|probe| (member, Mark::Send, probe)));
    }

    fn take_events(&mut self, member: MemberId, layer: &mut impl FixedLayer) {
        while !self.stalled[member.index()] {
            let (mark, probe) = match layer.poll_event() {
                Some(Event::Deliver(next)) => {
                    self.history.delivered(member, next.payload, next.position);
                    (Mark::Deliver, next.payload)
                }
                Some(Event::Early(next)) => {
                    self.history.saw(member, next.payload);
                    (Mark::Early, next.payload)
                }
                _ => return,
            };
            self.marks.push((member, mark, probe));
            let lot = probe.number() + u32::from(probe.sender().0 + 2 * member.0);
            if probe.sender() != member
                && lot.is_multiple_of(ANSWER_ONE_IN)
                && self.answers < MOST_ANSWERS
            {
                self.answers += 1;
                self.send(member, layer, 0);
            }
        }
    }
}

impl<L: FixedLayer> World<'_, L> {
    fn play(&mut self, plan: &[(Duration, Action)]) -> Result<Outcome, Fault> {
        let (campaign, everyone) = (self.campaign, self.everyone());
        let leader = self.sim.layers().find_map(|(_, layer)| layer.status().leader);
        for (at, action) in plan {
            self.run_until(Time::ZERO + *at);
            self.act(*action, leader.unwrap_or(MemberId(0)));
        }
        self.sim.set_network(network(0, 0, campaign.faults_for / 200));
        self.act(Action::Heal, MemberId(0));
        self.act(Action::Resume, MemberId(0));
        self.run_until(self.sim.now() + campaign.faults_for * 4);

        let history = &self.members.history;
        let survivors: Vec<MemberId> = self.sim.layers().map(|(&member, _)| member).collect();
        let is_needed =
            |member| campaign.safe || (campaign.total && leader.is_none_or(|it| it == member));
        let stranded =
            everyone.iter().any(|member| !survivors.contains(member) && is_needed(*member));
        history.check_exactly_once()?;
        history.check_fifo()?;
        history.check_agreement()?;
        campaign.causal.then(|| history.check_causal()).transpose()?;
        (!stranded).then(|| history.check_complete(&survivors)).transpose()?;
        self.sim.tally().invalid.clone().map_or(Ok(()), |invalid| Err(Fault::Refused(invalid)))?;
        let crashes = everyone.len() - survivors.len();
        let is_busy = |(_, layer): (_, &L)| {
            layer.poll_timeout().is_some() || layer.status().buffered_messages > 0
        };
        if crashes == 0 && self.sim.layers().any(is_busy) {
            return Err(Fault::NoProgress(
                "an idle member still has a timer or a buffer".to_owned(),
            ));
        }
        Ok(Outcome {
            stranded,
            deliveries: everyone.iter().map(|&member| history.log(member).count()).sum(),
            crashes,
            fingerprint: self.sim.tally().fingerprint,
            trace: self.sim.trace().cloned(),
            ..Outcome::default()
        })
    }

    fn run_until(&mut self, deadline: Time) {
        loop {
            for (member, mark, probe) in self.members.marks.drain(..) {
                self.sim.note(&member, mark, probe);
            }
            let members = &mut self.members;
            if self
                .sim
                .step(deadline, |&member, layer, _| members.take_events(member, layer))
                .is_none()
            {
                return;
            }
        }
    }

    fn act(&mut self, action: Action, leader: MemberId) {
        let everyone = self.everyone();
        let find = |target| match target {
            Target::Member(index) => everyone[index % everyone.len()],
            Target::Leader => leader,
        };
        let (sim, members) = (&mut self.sim, &mut self.members);
        match action {
            Action::Send { from, count, size } => {
                sim.with(&find(from), |layer, _| {
                    (0..count).for_each(|_| members.send(find(from), layer, size))
                });
            }
            Action::Weather { loss, duplication, delay } => {
                sim.set_network(network(loss, duplication, delay))
            }
            Action::Cut(from, to) => sim.cut(&find(from), &find(to)),
            Action::Isolate { member, with } => {
                let side =
                    everyone.iter().filter(|it| **it == find(member) || with >> it.0 & 1 == 1);
                sim.partition(&side.copied().collect::<Vec<_>>());
            }
            Action::Heal => sim.heal(),
            Action::Pause(member) => sim.pause(&find(member)),
            Action::Stall(member) => members.stalled[find(member).index()] = true,
            Action::Resume => {
                members.stalled.fill(false);
                for member in &everyone {
                    sim.resume(member);
                    sim.with(member, |_, _| ());
                }
            }
            Action::Crash { member, .. } if self.crashes => drop(sim.crash(&find(member))),
            _ => {}
        }
    }

    fn everyone(&self) -> Vec<MemberId> {
        Seat::all(self.campaign.founders).map(Seat::me).collect()
    }

    fn transcript(&self) -> String {
        self.everyone().into_iter().fold(String::new(), |mut text, member| {
            let log: Vec<_> = self.members.history.log(member).map(|it| it.to_string()).collect();
            let waits = self.sim.get(&member).map(|layer| layer.status().waits);
            _ = writeln!(text, "{member} delivered {}\n  and waits for {waits:?}", log.join(" "));
            text
        })
    }
}
