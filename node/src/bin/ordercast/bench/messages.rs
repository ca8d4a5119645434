//! The workload of messages: each member sends to each of its groups, without waiting for deliveries.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Instant,
};

use hdrhistogram::Histogram;
use ordercast::{Delivery, Event, Receiver, SendError, Sender};
use tokio::task::JoinSet;

use super::{
    member::{Args, Share, Workload},
    payload::{Calls, Message},
    schedule::Schedule,
};
use crate::common::{Failure, Outcome};

pub(super) struct Messages<C: Calls> {
    /// The first is received where the body of `main` runs, and carries the messages that are timed.
    first: Member<C>,
    others: Vec<Member<C>>,
    message: C::Message,
}

struct Member<C: Calls> {
    sender: Sender<C::Message>,
    receiver: Receiver<C::Message>,
}

/// What each group is to do.
#[derive(Clone, Copy)]
struct Plan {
    members: usize,
    size: usize,
    seconds: f64,
}

impl<C: Calls> Workload for Messages<C> {
    async fn start(args: &Args) -> Outcome<Self> {
        let mut members = Vec::new();
        for config in args.flags.groups(args.groups).await? {
            let (sender, receiver) = config.start().await?;
            members.push(Member { sender, receiver });
        }
        for member in &mut members {
            first_view(&mut member.receiver).await?;
        }
        Ok(Self { first: members.remove(0), others: members, message: C::message(args.size) })
    }

    async fn load(&mut self, args: &Args) -> Outcome<Share> {
        let plan = Plan { members: args.flags.peers.len(), size: args.size, seconds: args.seconds };
        let schedule = args.rate.map(Schedule::start).transpose()?;
        let run = |mut member: Member<C>| async move { (member.load(plan, None).await, member) };
        let others: JoinSet<_> = self.others.drain(..).map(run).collect();
        let mut share = self.first.load(plan, schedule).await?;
        for (other, member) in others.join_all().await {
            let other = other?;
            (share.sent, share.delivered) =
                (share.sent + other.sent, share.delivered + other.delivered);
            share.order = share.order.wrapping_add(other.order);
            self.others.push(member);
        }
        Ok(share)
    }

    async fn is_leader(&self) -> Outcome<bool> {
        let status = self.first.sender.status().await?;
        Ok(status.leader == Some(status.name))
    }

    async fn idle(&mut self) -> Outcome {
        next_delivery::<C>(&mut self.first.receiver).await.map(drop)
    }

    async fn round_trip(&mut self) -> Outcome {
        C::send(&self.first.sender, &self.message).await?;
        self.idle().await
    }
}

impl<C: Calls> Member<C> {
    /// Sends for the set time and then an empty message, and receives until all have done so.
    async fn load(&mut self, plan: Plan, schedule: Option<Arc<Schedule>>) -> Outcome<Share> {
        let sending =
            send_all::<C>(self.sender.clone(), (plan.size, plan.seconds), schedule.clone());
        let (sending, mut nanos) = (tokio::spawn(sending), Histogram::new(3)?);
        let (mut tally, mut unfinished) = (Tally::default(), plan.members);
        while unfinished > 0 {
            let delivery = next_delivery::<C>(&mut self.receiver).await?;
            tally.add(&delivery)?;
            if delivery.payload.as_ref().is_empty() {
                unfinished -= 1;
            } else if let Some(schedule) = schedule.as_ref().filter(|_| delivery.own)
                && let Some(lateness) = schedule.lateness(delivery.seq - 1)
            {
                nanos.record(lateness.as_nanos() as u64)?;
            }
        }
        Ok(Share {
            sent: sending.await??,
            delivered: tally.runs.iter().map(|(_, seq)| seq - 1).sum(),
            order: tally.order.finish(),
            nanos: schedule.map(|_| nanos),
        })
    }
}

async fn first_view<T>(receiver: &mut Receiver<T>) -> Outcome {
    while let Some(event) = receiver.recv_raw().await? {
        if matches!(event, Event::View(_)) {
            break;
        }
    }
    Ok(())
}

/// Gives the count of messages before the empty one.
async fn send_all<C: Calls>(
    sender: Sender<C::Message>,
    (size, seconds): (usize, f64),
    schedule: Option<Arc<Schedule>>,
) -> Result<u64, SendError> {
    let (start, message, mut sent) = (Instant::now(), C::message(size), 0);
    // Reading the clock for every small message would be a fair part of what is measured.
    let burst = (8192 / size as u64).clamp(1, 64);
    loop {
        let due = match &schedule {
            Some(it) if sent < it.count(seconds) => {
                it.due_beyond(sent).await.min(it.count(seconds))
            }
            None if start.elapsed().as_secs_f64() < seconds => sent + burst,
            _ => return C::send(&sender, &C::message(0)).await.map(|()| sent),
        };
        for _ in sent..due {
            C::send(&sender, &message).await?;
        }
        sent = due;
    }
}

#[derive(Default)]
struct Tally {
    /// Each run's id and latest number.
    runs: Vec<(u64, u64)>,
    order: DefaultHasher,
}

impl Tally {
    fn add(&mut self, delivery: &Delivery<impl Message>) -> Outcome {
        let id = delivery.sender.id.0;
        id.hash(&mut self.order);
        // The sender of the last message goes first, so that a large group does not slow the search.
        let at = self.runs.iter().position(|(run, _)| *run == id);
        at.filter(|at| *at > 0).into_iter().for_each(|at| self.runs.swap(0, at));
        match at.map(|_| &mut self.runs[0]) {
            Some((_, latest)) if *latest + 1 == delivery.seq => *latest += 1,
            None if delivery.seq == 1 => self.runs.push((id, 1)),
            _ => return Err(Failure::failed(format!("out of sender order: {delivery:?}"))),
        }
        Ok(())
    }
}

/// A change of view or a skip would spoil the figures, so it ends the run.
async fn next_delivery<C: Calls>(
    receiver: &mut Receiver<C::Message>,
) -> Outcome<Delivery<C::Message>> {
    loop {
        match C::recv(receiver).await? {
            Some(Event::Deliver(delivery)) => return Ok(delivery),
            Some(Event::SnapshotWanted(_) | Event::Leader(_)) => {}
            other => return Err(Failure::failed(format!("the group was disturbed: {other:?}"))),
        }
    }
}
