//! Membership: Das, Gupta and Motivala, "SWIM", 2002, with the local health and adaptive suspicion
//! of Dadgar, Phillips and Currey, "Lifeguard", 2018.

mod probe;
mod record;
mod roster;

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Name, Time};
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

pub(crate) use self::record::Record;
pub use self::record::{Health, MAX_METADATA_BYTES, Member};
use self::{probe::Prober, roster::Roster};
use crate::{
    Config, Event, Stop,
    deletion::mark_run,
    outbox::{Class, Outbox},
    rumors::{Contact, Interest},
    table::Key,
    wire::{Address, Item, Signal},
};

/// How often another process must outbid this one before it counts as alive, and not as an echo.
const CLASH_BIDS: u32 = 3;
/// For how many probe periods after an absence a new rival is taken to have replaced this node.
const RETURN_PERIODS: u32 = 10;
/// Suspects pinged in a period, in case only their refutation was lost.
const REMINDERS: usize = 3;
/// Members told directly of a leave.
const FAREWELLS: usize = 16;

/// What membership shares with the rest of the node.
pub(crate) struct Context<'a, A> {
    pub(crate) now: Time,
    pub(crate) config: &'a Config,
    pub(crate) rng: &'a mut ChaCha8Rng,
    pub(crate) outbox: &'a mut Outbox<A>,
}

impl<A: Address> Context<'_, A> {
    fn signal(&mut self, to: &A, signal: Signal<A>) {
        self.outbox.push(Class::Probes, to, &Item::Swim(signal));
    }
}

impl<A: Clone> Record<A> {
    pub(crate) fn item(&self, rumor: bool) -> Item<'static, A> {
        Item::Swim(Signal::Member { record: self.clone(), rumor })
    }
}

/// Another run that has claimed this node's name.
#[derive(Debug)]
struct Rival {
    run: u64,
    bids: u32,
    outbid: Time,
    /// Whether it was first heard of as this node came back from an absence.
    is_successor: bool,
}

#[derive(Debug)]
pub(crate) struct Swim<A> {
    pub(crate) roster: Roster<A>,
    seeds: Vec<A>,
    /// Whether the seeds have changed since they were last tried.
    new_seeds: bool,
    prober: Prober<A>,
    next_chores: Time,
    next_verdict: Option<Time>,
    rival: Option<Rival>,
    /// What to tell the application about the rival.
    verdict: Option<Event<A>>,
    /// When this node was last stalled or cut off.
    last_away: Option<Time>,
    is_replaced: bool,
}

impl<A: Address> Swim<A> {
    pub(crate) fn new(name: Name, cx: &mut Context<A>) -> Self {
        let (address, metadata) = (cx.outbox.me.clone(), Bytes::new());
        let member = Member { name, address, health: Health::Alive, metadata };
        let run = cx.rng.random();
        let run = if cx.config.tombstone_time.is_some() { mark_run(run) } else { run };
        let own = Record { member, incarnation: 0, run, accusers: Vec::new() };
        let phase = cx.rng.random_range(Duration::ZERO..cx.config.probe_period);
        Self {
            roster: Roster::new(cx.now, own),
            seeds: Vec::new(),
            new_seeds: false,
            prober: Prober::new(cx.now + phase, cx.rng.random()),
            next_chores: cx.now,
            next_verdict: None,
            rival: None,
            verdict: None,
            last_away: None,
            is_replaced: false,
        }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member<A>> {
        self.roster.table.iter().map(|(_, entry)| &entry.record.member)
    }

    pub(crate) fn self_doubt(&self) -> u32 {
        self.prober.self_doubt
    }

    pub(crate) fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    pub(crate) fn has_own_news(&self) -> bool {
        self.roster.news.contains(self.roster.me.position())
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event<A>> {
        self.verdict.take().or_else(|| self.roster.poll_changed().map(Event::Member))
    }

    pub(crate) fn has_seeds(&self, own_address: &A) -> bool {
        self.seeds.iter().any(|seed| seed != own_address)
    }

    pub(crate) fn set_seeds(&mut self, seeds: Vec<A>) {
        self.new_seeds |= seeds != self.seeds;
        self.seeds = seeds;
    }

    pub(crate) fn describe_self(&mut self, change: impl FnOnce(&mut Member<A>)) {
        if !self.is_replaced {
            self.roster.assert_self(0, change);
        }
    }

    pub(crate) fn leave(&mut self, cx: &mut Context<A>) {
        // A farewell would be taken for the successor's.
        if self.is_replaced {
            return;
        }
        self.roster.assert_self(0, |member| member.health = Health::Left);
        self.prober.abandon();
        let farewell = self.roster.own().item(true);
        for peer in self.roster.peers().sample(cx.rng, FAREWELLS) {
            cx.outbox.push(Class::MemberNews, peer, &farewell);
        }
    }

    fn has_left(&self) -> bool {
        self.is_replaced || self.roster.own().member.health == Health::Left
    }

    /// Whether the timers are so late that this node cannot have been running.
    fn has_stalled(&self, now: Time, config: &Config) -> bool {
        self.deadline().is_some_and(|deadline| now.since(deadline) > config.probe_period)
    }

    fn was_just_away(&self, now: Time, config: &Config) -> bool {
        let is_recent = |away| now.since(away) <= config.probe_period * RETURN_PERIODS;
        self.has_stalled(now, config) || self.last_away.is_some_and(is_recent)
    }

    pub(crate) fn handle(&mut self, cx: &mut Context<A>, from: &A, signal: Signal<A>) {
        if self.is_replaced {
            return;
        }
        match signal {
            Signal::Ping { probe, target } => {
                // Another member may have had this address before.
                if target.is_none_or(|name| name == self.roster.me) {
                    let answer = [self.roster.own().item(true), Item::Swim(Signal::Ack { probe })];
                    cx.outbox.push_all(Class::Probes, from, &answer);
                }
            }
            Signal::Ack { probe } => self.take_ack(cx, probe),
            Signal::PingFor { probe, target, address } => {
                self.ping_for(cx, (from, probe), &target, &address);
            }
            Signal::Receipt { probe } => self.take_receipt(probe),
            Signal::Member { record, rumor } => self.take_claim(cx, from, record, rumor),
        }
    }

    fn take_claim(&mut self, cx: &mut Context<A>, from: &A, claim: Record<A>, rumor: bool) {
        let (name, version) = (claim.member.name.clone(), claim.version());
        if name == self.roster.me {
            self.refute(cx.now, cx.config, claim);
        } else if !self.roster.consider(cx.now, cx.config, claim, rumor) {
            cx.outbox.stats.shed += 1;
        }
        self.schedule_arrivals(cx);
        // This is how a member that restarted, or was cut off, learns what it has to outbid.
        if let Some(newer) = self.roster.get(&name).filter(|known| known.version() > version) {
            cx.outbox.push(Class::MemberNews, from, &newer.item(true));
        }
    }

    fn refute(&mut self, now: Time, config: &Config, claim: Record<A>) {
        let own = self.roster.own();
        if claim.version() <= own.version() || self.has_left() {
            return;
        }
        if claim.run == own.run {
            self.prober.doubt_self();
        } else if claim.member.health == Health::Alive {
            let (bids, is_successor) =
                match self.rival.as_ref().filter(|rival| rival.run == claim.run) {
                    // Two live processes would otherwise outbid each other as fast as they can.
                    Some(rival) if now.since(rival.outbid) < config.probe_period => return,
                    Some(rival) => (rival.bids.saturating_add(1), rival.is_successor),
                    None => (1, self.was_just_away(now, config)),
                };
            self.rival = Some(Rival { run: claim.run, bids, outbid: now, is_successor });
            if bids == CLASH_BIDS && is_successor {
                self.verdict = Some(Event::Replaced(claim.member.address.clone()));
                self.is_replaced = true;
                return self.roster.cede(claim);
            } else if bids == CLASH_BIDS {
                self.verdict = Some(Event::NameClash(claim.member.address));
            }
        }
        self.roster.assert_self(claim.incarnation, |_| {});
    }

    /// Pings `address`. If `target` is in doubt it is told so, and its answer refutes that.
    fn ping(&self, cx: &mut Context<A>, probe: u32, address: &A, target: Option<&Name>) {
        let known = target.and_then(|name| self.roster.get(name));
        let doubt = known.filter(|it| it.member.health != Health::Alive).map(|it| it.item(false));
        let ping = Item::Swim(Signal::Ping { probe, target: target.cloned() });
        let items = [doubt, Some(self.roster.own().item(true)), Some(ping)];
        cx.outbox.push_all(Class::Probes, address, &Vec::from_iter(items.into_iter().flatten()));
    }

    /// Pushes member news to this round's peers, whatever the direction and strategy.
    pub(crate) fn spread_news(&mut self, cx: &mut Context<A>, peers: &[A]) {
        let repeats = 4 * (self.roster.table.len().ilog10() + 1);
        let max_transmissions = cx.config.max_transmissions;
        let interest =
            Interest { stop: Stop::Counter(repeats), feedback: false, max_transmissions };
        let allowance = (cx.config.budget(cx.config.period) / cx.config.fanout).max(1);
        self.roster.news.begin_round();
        for peer in peers {
            let send = |news: &Record<A>| cx.outbox.push(Class::MemberNews, peer, &news.item(true));
            self.roster.news.spread(Contact::Push, interest, allowance, cx.rng, send);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let regular = self.prober.due.min(self.next_chores);
        (!self.has_left()).then(|| self.next_verdict.map_or(regular, |due| due.min(regular)))
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut Context<A>) {
        let (now, period) = (cx.now, cx.config.probe_period);
        if self.new_seeds && !self.has_left() {
            self.knock(cx);
        }
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        if self.has_stalled(now, cx.config) {
            self.last_away = Some(now);
            // The silence was this node's own, so it proves nothing about the others.
            self.prober.abandon();
            self.prober.doubt_self();
            self.roster.restart_suspicions(now);
        }
        if self.prober.due <= now {
            self.advance_probe(cx);
        }
        if self.next_chores <= now {
            self.next_chores = now + period;
            self.roster.forget_departed(now, cx.config);
            if self.roster.has_lost_everyone() {
                self.last_away = Some(now);
            }
            self.remind_suspects(cx);
            self.knock(cx);
        }
        self.next_verdict = self.roster.pass_verdicts(now, cx.config);
    }

    fn remind_suspects(&mut self, cx: &mut Context<A>) {
        let id = self.prober.next_id();
        let suspects = self.roster.suspected_for(cx.now, cx.config.probe_period);
        for Record { member, .. } in suspects.sample(cx.rng, REMINDERS) {
            self.ping(cx, id, &member.address, Some(&member.name));
        }
    }

    /// Pings the absent: seeds, the dead and the forgotten. This joins a cluster, and heals one.
    fn knock(&mut self, cx: &mut Context<A>) {
        self.new_seeds = false;
        let (id, peers) = (self.prober.next_id(), self.roster.peers().to_vec());
        let me = &self.roster.own().member.address;
        let seeds = self.seeds.iter().filter(|&seed| seed != me && !peers.contains(seed));
        if peers.is_empty() {
            seeds.clone().for_each(|seed| self.ping(cx, id, seed, None));
        }
        let dead = self.roster.others().map(|it| &it.member).filter(|it| it.health == Health::Dead);
        let nameless = seeds.chain(self.roster.lost()).map(|address| (address, None));
        let absent = Vec::from_iter(dead.map(|it| (&it.address, Some(&it.name))).chain(nameless));
        // Between them, the present members try each absent one about once a period.
        if let Some(&(address, name)) = absent.choose(cx.rng)
            && cx.rng.random_range(0..=peers.len()) < absent.len()
        {
            self.ping(cx, id, address, name);
        }
    }
}
