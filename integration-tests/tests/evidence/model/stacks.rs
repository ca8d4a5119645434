//! The real stacks: in a fixed group, and as they freeze, fetch and close for a view change.

use std::{fmt::Debug, hash::Hash, time::Duration};

use ordercast_causal::{Causal, Config, Reliable};
use ordercast_protocol::{MemberId, Seat, Stack, Time};
use ordercast_total::{Sequencer, Vote};

use super::{
    Goal, System,
    explorer::{explore, verify},
    hash,
    log::{Log, Promises},
};

trait Layer:
    Stack<Payload = u8, Message: Clone + Debug + Hash + Send + Sync>
    + Clone
    + Hash
    + Send
    + Sync
    + 'static
{
}

impl<L> Layer for L where
    L: Stack<Payload = u8, Message: Clone + Debug + Hash + Send + Sync>
        + Clone
        + Hash
        + Send
        + Sync
        + 'static
{
}

#[derive(Clone, Hash)]
struct Member<L> {
    layer: L,
    log: Log,
    now: Time,
    jumps: usize,
    report: Option<Vec<u64>>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Hash)]
enum Stage {
    Running,
    Fetching,
    Closed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Call {
    Send,
    /// The member's clock jumps past all its timers.
    Timeout,
    Freeze,
    Fetch(Vec<(usize, Vec<u64>)>),
    Close(Vec<u64>),
}

struct Group<L> {
    make: fn(Seat, Config) -> L,
    send: fn(&mut L, u8) -> bool,
    config: Config,
    /// How many messages each member may send.
    sends: Vec<u8>,
    timeouts: usize,
    promises: Promises,
}

impl<L: Layer> Group<L> {
    fn new(make: fn(Seat, Config) -> L, sends: &[u8]) -> Self {
        let survivors = (0..sends.len()).collect();
        Self {
            make,
            send: |layer, number| layer.broadcast(number).is_ok(),
            config: Config::default(),
            sends: sends.to_vec(),
            timeouts: 0,
            promises: Promises { causal: true, uniform: false, survivors },
        }
    }

    fn not_causal(self) -> Self {
        Self { promises: Promises { causal: false, ..self.promises }, ..self }
    }

    fn uniform(self) -> Self {
        Self { promises: Promises { uniform: true, ..self.promises }, ..self }
    }

    fn safe(self) -> Self {
        Self { config: self.config.clone().safe(true), ..self.uniform() }
    }

    /// Room for one message, so that every send waits for acknowledgements.
    fn tight(self) -> Self {
        Self { config: self.config.clone().buffer(1, 1).window(1, 1), ..self }
    }

    fn timeouts(self, timeouts: usize) -> Self {
        Self { timeouts, ..self }
    }

    /// These end the view without the others, which may have crashed or may run on unawares.
    fn survivors(self, survivors: &[usize]) -> Self {
        Self { promises: Promises { survivors: survivors.to_vec(), ..self.promises }, ..self }
    }

    fn changes_view(&self) -> bool {
        self.promises.survivors.len() < self.sends.len()
    }

    /// The step that a survivor may take next. The cut is the most that any of them reported.
    fn wind_up(&self, group: &[&Member<L>], survivor: usize) -> Option<Call> {
        if group[survivor].report.is_none() {
            return self.changes_view().then_some(Call::Freeze);
        }
        let survivors = || self.promises.survivors.iter().copied();
        let reports = survivors().map(|member| Some((member, group[member].report.clone()?)));
        let reports: Vec<_> = reports.collect::<Option<_>>()?;
        let most = |origin: usize| reports.iter().map(|(_, report)| report[origin]).max();
        let cut: Vec<u64> = (0..group.len()).filter_map(most).collect();
        let holds =
            |member: usize| group[member].layer.held().iter().zip(&cut).all(|(a, b)| a >= b);
        match group[survivor].stage {
            Stage::Running if !holds(survivor) => Some(Call::Fetch(reports)),
            Stage::Closed => None,
            _ => survivors().all(holds).then_some(Call::Close(cut)),
        }
    }

    fn judge(&self, group: &[&Member<L>], finished: bool) -> Result<(), String> {
        self.promises.check(&Vec::from_iter(group.iter().map(|member| &member.log)), finished)
    }

    fn is_closed(&self, group: &[&Member<L>]) -> bool {
        self.promises.survivors.iter().all(|&member| group[member].stage == Stage::Closed)
    }
}

impl<L: Layer> System for Group<L> {
    type Member = Member<L>;
    type Message = L::Message;
    type Call = Call;

    const REPEATS: bool = true;

    fn start(&self) -> Vec<Member<L>> {
        let member = |seat| Member {
            layer: (self.make)(seat, self.config.clone()),
            log: Log::default(),
            now: Time::ZERO,
            jumps: 0,
            report: None,
            stage: Stage::Running,
        };
        Seat::all(self.sends.len()).map(member).collect()
    }

    fn fingerprint(member: &Member<L>) -> u64 {
        hash(member)
    }

    fn calls(&self, group: &[&Member<L>]) -> Vec<(usize, Call)> {
        let may_jump = group.iter().map(|member| member.jumps).sum::<usize>() < self.timeouts;
        let of_member = |index: usize| {
            let Member { layer, log, report, .. } = group[index];
            let send = (log.sent() < self.sends[index] && report.is_none()).then_some(Call::Send);
            let timeout = layer.poll_timeout().filter(|_| may_jump).map(|_| Call::Timeout);
            let survives = self.promises.survivors.contains(&index);
            let wind_up = survives.then(|| self.wind_up(group, index)).flatten();
            [send, timeout, wind_up].into_iter().flatten().map(move |call| (index, call))
        };
        (0..group.len()).flat_map(of_member).collect()
    }

    fn call(&self, member: &mut Member<L>, call: &Call) {
        let layer = &mut member.layer;
        match call {
            Call::Send if (self.send)(layer, member.log.sent() + 1) => member.log.note_sent(),
            Call::Send => {}
            Call::Timeout => {
                (member.now, member.jumps) =
                    (member.now + Duration::from_secs(1), member.jumps + 1);
                layer.handle_timeout(member.now);
            }
            Call::Freeze => member.report = Some(layer.freeze()),
            Call::Fetch(reports) => {
                reports
                    .iter()
                    .for_each(|(from, report)| layer.fetch(MemberId(*from as u16), report));
                member.stage = Stage::Fetching;
            }
            Call::Close(cut) => {
                layer.close(cut);
                member.stage = Stage::Closed;
            }
        }
    }

    fn receive(&self, member: &mut Member<L>, from: usize, message: L::Message) {
        // The time of arrival only shows in the status, and would tell apart states that act alike.
        member.layer.handle_message(Time::ZERO, MemberId(from as u16), message).unwrap();
    }

    fn transmit(&self, Member { layer, log, now, .. }: &mut Member<L>) -> Vec<(usize, L::Message)> {
        let mut sent = Vec::new();
        loop {
            while let Some(next) = layer.poll_event().and_then(|event| event.into_delivery()) {
                log.note_delivered((next.sender.0 as u8, next.payload), next.position);
            }
            let Some(packet) = layer.poll_transmit(*now) else { return sent };
            sent.push((packet.to.index(), packet.message));
        }
    }

    fn check(&self, group: &[&Member<L>]) -> Result<(), String> {
        self.judge(group, self.is_closed(group))
    }

    fn finish(&self, mut group: Vec<Member<L>>) -> Result<(), String> {
        let survivors = &self.promises.survivors;
        for _ in 0..12 {
            let members = Vec::from_iter(&group);
            if self.is_closed(&members) {
                return self.judge(&members, true);
            } else if !self.changes_view() && self.judge(&members, true).is_ok() {
                return Ok(());
            }
            for &survivor in survivors {
                let step = self.wind_up(&Vec::from_iter(&group), survivor);
                self.call(&mut group[survivor], &step.unwrap_or(Call::Timeout));
            }
            self.settle(&mut group, survivors);
        }
        self.judge(&Vec::from_iter(&group), true).and(Err("the cut is never held".into()))
    }

    fn goals(&self) -> Vec<Goal<Member<L>>> {
        let mut goals: Vec<Goal<Member<L>>> = vec![
            ("a message is held back", |group| {
                group.iter().any(|member| member.layer.status().held_back > 0)
            }),
            ("all deliver all of several messages", |group| {
                let sent: usize = group.iter().map(|member| usize::from(member.log.sent())).sum();
                sent > 1 && group.iter().all(|member| member.log.delivered() == sent)
            }),
        ];
        if self.changes_view() {
            goals.push(("a member closes with more than it reported", |group| {
                let grew = |member: &Member<L>| member.report != Some(member.layer.held());
                group.iter().any(|member| member.stage == Stage::Closed && grew(member))
            }));
        }
        goals
    }
}

/// A sequencer whose members send every first message as causal-only, except member 1.
fn mixed(sends: &[u8]) -> Group<Sequencer<u8>> {
    let send = |layer: &mut Sequencer<u8>, number| match (layer.seat().me(), number) {
        (MemberId(0 | 2), 1) => layer.broadcast_causal(number).is_ok(),
        _ => ordercast_protocol::Broadcast::broadcast(layer, number).is_ok(),
    };
    Group { send, ..Group::new(Sequencer::on_causal, sends) }
}

macro_rules! models {
    ($($(#[$attribute:meta])* $name:ident: $group:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            verify($group);
        }
    )*};
}

models! {
    fifo_repairs_loss: Group::new(Reliable::new, &[2, 0, 0]).not_causal().timeouts(2);
    fifo_with_a_full_buffer: Group::new(Reliable::new, &[2, 1]).not_causal().tight().safe();
    causal: Group::new(Causal::new, &[2, 1, 1]);
    sequencer_on_causal: Group::new(Sequencer::on_causal, &[1, 1, 1]);
    sequencer_on_fifo: Group::new(Sequencer::on_fifo, &[0, 2, 1]);
    sequencer_with_causal_only_messages: mixed(&[1, 1, 1]);
    safe_sequencer: Group::new(Sequencer::on_causal, &[1, 1]).safe();
    vote: Group::new(Vote::on_fifo, &[1, 1, 0]);
    safe_vote: Group::new(Vote::on_fifo, &[1, 1]).safe();

    causal_view_change: Group::new(Causal::new, &[1, 1, 0]).survivors(&[1, 2]);
    sequencer_view_change: Group::new(Sequencer::on_causal, &[1, 1, 0]).survivors(&[1, 2]);
    sequencer_view_change_with_orders_against_the_stamps:
        Group::new(Sequencer::on_causal, &[0, 1, 1]).survivors(&[1, 2]);
    vote_view_change: Group::new(Vote::on_causal, &[1, 1, 0]).survivors(&[1, 2]);
    safe_view_change: Group::new(Causal::new, &[1, 1]).safe().survivors(&[1]);
}

fn assert_caught<L: Layer>(group: Group<L>, fault: &str) {
    let schedule = explore(group).expect_err("the model missed a broken promise");
    assert!(schedule.contains(fault), "{schedule}");
}

#[test]
fn fifo_is_caught_delivering_an_effect_before_its_cause() {
    assert_caught(Group::new(Reliable::new, &[1, 1, 0]), "before its cause");
}

#[test]
fn a_sequencer_that_is_not_safe_is_caught_delivering_what_the_others_never_will() {
    let group = Group::new(Sequencer::on_causal, &[1, 1, 0]).uniform().survivors(&[1, 2]);
    assert_caught(group, "differ at position");
}

#[test]
fn a_vote_over_fifo_is_caught_closing_with_an_effect_whose_cause_is_lost() {
    assert_caught(Group::new(Vote::on_fifo, &[0, 2, 1]).survivors(&[0]), "before its cause");
}
