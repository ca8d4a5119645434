//! Decides what becomes of each handshake: a link, a question for a group, or a refusal.

use std::{io, time::Instant};

use super::{
    channel::News,
    connection::Connection,
    connector::Origin,
    dial::Purpose,
    groups::Groups,
    handshake::{self, Candidate, Progress},
    hello::{ChannelId, Offer, ProcessId, Terms, Verdict},
    link::{Link, Rank},
    network::Network,
    refusal::Refusal,
    tenant::{Lodging, Operator},
    wire::{Answer, Introduction, Query, two::Control},
};
use crate::Address;

pub(super) struct Admission<'a> {
    pub(super) now: Instant,
    pub(super) network: &'a mut Network,
    pub(super) groups: &'a mut Groups,
    /// Only these names may change a group. With none, anyone may who is let in.
    pub(super) operators: &'a [String],
}

impl Admission<'_> {
    pub(super) fn advance(&mut self, origin: Origin, progress: Progress) {
        if origin.dial().is_some() {
            self.network.upkeep_at = self.now;
        }
        match progress {
            Progress::Greeted(candidate) => self.judge(origin, candidate),
            Progress::Judged(candidate, outcome) => self.settle(origin, candidate, outcome),
            Progress::Asked(connection, query) => self.route(connection, query),
            Progress::Answered => {}
            Progress::Failed(refusal) => {
                if let (Some(dial), Refusal::Io(error)) = (origin.dial(), &refusal)
                    && error.kind() == io::ErrorKind::ConnectionRefused
                {
                    self.vacate(&dial.target.address, None);
                }
                self.network.connector.fail(self.now, origin, None, refusal);
            }
        }
    }

    fn judge(&mut self, mut origin: Origin, candidate: Candidate) {
        let (now, hello) = (self.now, &candidate.other.hello);
        let timeouts = self.network.connector.settings.timeouts;
        let mut verdict = self.verdict(&candidate);
        if let Origin::Dialled(dial) = &mut origin {
            dial.occupant = Some(hello.clone());
            if let Some(expected) = dial.target.name.clone().filter(|name| *name != hello.name) {
                let misdialled = Err(Refusal::Misdialled { expected, found: hello.name.clone() });
                let is_minor = matches!(verdict, Ok(()) | Err(Refusal::Itself));
                verdict = if is_minor { misdialled } else { verdict };
            }
            if hello.process == self.network.me.process {
                let refusal = verdict.err().unwrap_or(Refusal::Itself);
                return self.network.connector.fail(now, origin, None, refusal);
            }
            self.vacate(&dial.target.address, Some(hello.process));
            // A second link would replace one that works, and lose what is on its way.
            if verdict.is_ok() && self.network.peers.hears(now, hello.process, timeouts.suspect) {
                return self.network.connector.succeed(now, origin);
            }
        }
        let welcome = origin.dial().is_none().then(|| {
            let lodging = candidate.other.sole_group.as_ref().and_then(|it| self.nearest(it));
            let sole_group = lodging.map(|lodging| lodging.channel.terms.clone());
            Introduction { hello: self.network.me.clone(), attempt: 0, echoes: true, sole_group }
        });
        let steps = handshake::conclude(candidate, welcome, verdict, timeouts.handshake);
        self.network.connector.spawn(origin, steps);
    }

    fn verdict(&self, Candidate { connection, other }: &Candidate) -> Result<(), Refusal> {
        let (hello, peers) = (&other.hello, &self.network.peers);
        if hello.process == self.network.me.process {
            return Err(Refusal::Itself);
        }
        connection.proof.allows(&hello.name)?;
        if let Some(terms) = &other.sole_group {
            let lodging = self.nearest(terms).ok_or(Refusal::NoSuchGroup(terms.group.clone()))?;
            lodging.channel.judge(self.now, peers, (hello, ChannelId::OF_WIRE_1, terms))?;
        }
        peers.has_room_for(hello)
    }

    /// The group that a peer of wire 1 means, or else any, from which it then learns that it differs.
    fn nearest(&self, theirs: &Terms) -> Option<&Lodging> {
        self.groups.named(&theirs.group).or_else(|| self.groups.lodgings().next())
    }

    fn settle(&mut self, origin: Origin, candidate: Candidate, outcome: Result<(), Refusal>) {
        // Another process may have taken the last link, or the name, while the verdicts were under way.
        let Err(refusal) = outcome.and_then(|()| self.verdict(&candidate)) else {
            return self.link(origin, candidate);
        };
        let Introduction { hello, sole_group, .. } = candidate.other;
        if let (Some(terms), Refusal::OwnNameInUse) = (sole_group, &refusal) {
            let news = News::NameInUse { refuser_delivers: false };
            self.groups.with(&terms.group, |lodging| lodging.channel.news.push_back(news));
        }
        self.network.connector.fail(self.now, origin, Some(hello.name), refusal);
    }

    fn link(&mut self, origin: Origin, Candidate { connection, other }: Candidate) {
        let Introduction { hello, attempt, echoes, sole_group } = other;
        let (now, process, wire) = (self.now, hello.process, connection.wire as u8);
        let Network { me, peers, connector, .. } = &mut *self.network;
        let is_first = (&me.name, me.process) < (&hello.name, process);
        let rank = Rank { dialled_by_first_name: origin.dial().is_some() == is_first, attempt };
        let mut link = Link::new(now, connection, rank, echoes);
        link.is_watch = origin.dial().is_some_and(|dial| dial.purpose == Purpose::Watched);
        if let Some(terms) = sole_group {
            // The handshake has said all that the offers of wire 2 would.
            link.sole_channel = self.groups.named(&terms.group).map(|it| it.channel.id);
            let answer = link.sole_channel.map(|ours| (ours, Verdict::Welcome));
            link.note_offer(Offer { channel: ChannelId::OF_WIRE_1, terms, standing: None, answer });
            link.is_listed = true;
        }
        let dialled = origin.dial().map(|dial| &dial.target).filter(|target| target.name.is_some());
        let dialled = dialled.map(|target| target.address.clone());
        connector.succeed(now, origin);
        let name = hello.name.clone();
        if !peers.install((hello, link), dialled, connector.settings.timeouts.suspect) {
            return;
        }
        tracing::debug!(peer = %name, wire, "linked");
        self.groups.each(now, |Lodging { channel, .. }| {
            peers.link_mut(process).into_iter().for_each(|link| channel.introduce(process, link));
            channel.meet(now, peers, process);
        });
        peers.link_mut(process).into_iter().for_each(|link| link.tell(Control::Listed));
    }

    /// Whoever was at `address` before, and is not `found` there now, is gone.
    fn vacate(&mut self, address: &Address, found: Option<ProcessId>) {
        let suspect = self.network.connector.settings.timeouts.suspect;
        for hello in self.network.peers.vacated(self.now, (address, found), suspect) {
            self.groups.each(self.now, |lodging| lodging.channel.mourn(&hello));
        }
    }

    fn route(&mut self, connection: Connection, Query { group, request }: Query) {
        let only = self.groups.names().next().filter(|_| self.groups.len() == 1).cloned();
        let Some(group) = group.or(only).filter(|it| self.groups.named(it).is_some()) else {
            let open = Answer::Groups(self.groups.names().cloned().collect());
            return self.network.connector.answer(connection, open);
        };
        let may_change = self.operators.is_empty() || connection.proof.is_among(self.operators);
        let operator = Operator { connection, request, may_change };
        self.groups.with(&group, |lodging| lodging.operators.push_back(operator));
    }
}
