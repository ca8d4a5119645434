//! The groups that are open on an endpoint, and their turns.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    task::{Context, Waker},
    time::{Duration, Instant},
};

use ordercast_protocol::Name;
use tokio::sync::oneshot;
use tracing::Span;

use super::{
    channel::Channel,
    connection::Inbound,
    hello::{ChannelId, Plane},
    network::Network,
    schedule::Schedule,
    shortcut::Shortcuts,
    tenant::{Lodging, Tenancy, Tenant, Transport, Turn},
    wants::Wants,
};

/// How long the groups may take turns before the sockets are served again.
const SLICE: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Groups {
    open: BTreeMap<ChannelId, Group>,
    by_name: BTreeMap<Name, ChannelId>,
    opened: u64,
    pub(super) schedule: Schedule,
    pub(super) shortcuts: Option<Shortcuts>,
    /// Tell the groups that have ended, each once what it held is free.
    pub(super) ended: Vec<oneshot::Sender<()>>,
}

struct Group {
    lodging: Lodging,
    /// `None` once it has panicked.
    tenant: Option<Box<dyn Tenant>>,
    waker: Waker,
    span: Span,
}

impl Group {
    /// Calls the tenant, once it has had its news. A panic ends this group, and no other.
    #[inline]
    fn call<T>(
        &mut self,
        now: Instant,
        call: impl FnOnce(&mut dyn Tenant, &mut Lodging, &Waker) -> T,
    ) -> Option<T> {
        let (tenant, _entered) = (self.tenant.as_deref_mut()?, self.span.enter());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while let Some(news) = self.lodging.channel.news.pop_front() {
                tenant.handle_news(now, news);
            }
            call(tenant, &mut self.lodging, &self.waker)
        }));
        outcome.inspect_err(|_| self.tenant = None).ok()
    }
}

impl Groups {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.by_name.keys()
    }

    pub(super) fn lodgings(&self) -> impl Iterator<Item = &Lodging> {
        self.open.values().map(|group| &group.lodging)
    }

    pub(super) fn named(&self, name: &Name) -> Option<&Lodging> {
        Some(&self.open.get(self.by_name.get(name)?)?.lodging)
    }

    /// Lets `act` change the group called `name`, which then gets a turn.
    pub(super) fn with<T>(
        &mut self,
        name: &Name,
        act: impl FnOnce(&mut Lodging) -> T,
    ) -> Option<T> {
        let channel = *self.by_name.get(name)?;
        self.schedule.make_ready(channel);
        let Group { lodging, span, .. } = self.open.get_mut(&channel)?;
        Some(span.in_scope(|| act(lodging)))
    }

    /// Lets `act` change every group. Each that then has news gets a turn.
    pub(super) fn each(&mut self, now: Instant, mut act: impl FnMut(&mut Lodging)) {
        for (channel, Group { lodging, span, .. }) in &mut self.open {
            span.in_scope(|| act(lodging));
            if !lodging.channel.news.is_empty() || lodging.upkeep_at <= now {
                self.schedule.make_ready(*channel);
            }
        }
    }

    /// The group's name must be free.
    pub(super) fn add(&mut self, now: Instant, network: &mut Network, new: Tenancy, span: Span) {
        let Tenancy { terms, standing, level, targets, timeouts, mut tenant } = new;
        self.opened += 1;
        let id = ChannelId(self.opened);
        self.shortcuts.iter().for_each(|it| tenant.accept_shortcut(it.to(id)));
        self.by_name.insert(terms.group.clone(), id);
        let mut channel = Channel::new(id, &network.me.name, (terms, standing), timeouts);
        channel.level = level;
        let mut linked = Vec::new();
        for (process, link) in network.peers.links_mut() {
            channel.introduce(process, link);
            linked.push(process);
        }
        span.in_scope(|| {
            linked.into_iter().for_each(|it| channel.meet(now, &mut network.peers, it))
        });
        network.note_new_wants(now);
        let (wants, operators) = (Wants::new(targets), Default::default());
        let lodging = Lodging { channel, wants, operators, upkeep_at: now };
        let (tenant, waker) = (Some(tenant), self.schedule.add(id));
        self.open.insert(id, Group { lodging, tenant, waker, span });
        network.budget.is_shared = self.open.len() > 1;
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        now: Instant,
        from: &Name,
        (to, plane): (ChannelId, Plane),
        message: Inbound<'_>,
    ) {
        let Some(group) = self.open.get_mut(&to) else { return };
        self.schedule.make_ready(to);
        group.call(now, |tenant, Lodging { channel, .. }, _| {
            if let Err(fault) = tenant.handle_message(now, (from, plane), message) {
                channel.traffic.invalid_messages.increment(1);
                channel.complaints.raise(now, format!("ignored a message from {from}: {fault}"));
            }
        });
    }

    /// Gives the groups that are ready one turn each, or as many as fit in a slice of time.
    pub(super) fn take_turns(&mut self, start: Instant, network: &mut Network) {
        for taken in 0..self.schedule.ready_count() {
            let now = if taken == 0 { start } else { Instant::now() };
            if now - start > SLICE {
                break;
            }
            let Some(channel) = self.schedule.next_ready() else { break };
            let Some(group) = self.open.get_mut(&channel) else { continue };
            let turn = group.call(now, |tenant, lodging, waker| {
                tenant
                    .turn(&mut Context::from_waker(waker), &mut Transport { now, lodging, network })
            });
            match turn {
                Some(Turn::At(at)) if group.lodging.channel.news.is_empty() => {
                    self.schedule.wake_by(channel, at);
                }
                Some(Turn::At(_) | Turn::AtOnce) => self.schedule.make_ready(channel),
                Some(Turn::Woken) => {}
                Some(Turn::Never) | None => self.remove(now, network, channel),
            }
        }
    }

    fn remove(&mut self, now: Instant, network: &mut Network, channel: ChannelId) {
        let Some(Group { lodging, tenant, span, .. }) = self.open.remove(&channel) else { return };
        self.by_name.remove(&lodging.channel.terms.group);
        self.schedule.remove(channel);
        network.budget.release(channel);
        network.budget.share_log_memory(channel, false);
        network.budget.is_shared = self.open.len() > 1;
        lodging.channel.withdraw(&mut network.peers);
        network.note_new_wants(now);
        let (free, freed) = oneshot::channel();
        self.ended.push(free);
        if let Some(tenant) = tenant {
            span.in_scope(|| tenant.stop(freed));
        }
    }
}
