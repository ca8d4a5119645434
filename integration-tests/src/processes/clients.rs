//! The clients that call a member process.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    Campaign, Workload,
    calls::{Reply, Request},
    fencing::{self, Grant},
    jobs,
    linearizability::Call,
    process::{Pipe, Process},
    queue::{Lease, Output},
    record::Record,
};

/// How many milliseconds a client rests between two calls. It keeps the campaign light on the CPU.
const REST: std::ops::Range<u64> = 0..120;

struct Client {
    process: usize,
    pipe: Pipe,
    record: Arc<Mutex<Record>>,
    only_reads: bool,
    rng: ChaCha8Rng,
    lease: Option<Lease>,
}

/// Starts two clients, which call the process for as long as it runs. One only reads, so that a member
/// whose commands hang is still asked what it holds. They do not rest before the time that `rush` holds.
pub(super) fn call_for_ever(
    process: &Process,
    record: &Arc<Mutex<Record>>,
    rush: &watch::Sender<Instant>,
    &Campaign { seed, workload, .. }: &Campaign,
) {
    if workload == Workload::Store {
        let rng = ChaCha8Rng::seed_from_u64(!seed ^ process.number as u64);
        tokio::spawn(hold_in_turn((process.number, process.pipe.clone()), record.clone(), rng));
    }
    for only_reads in [true, false] {
        let (pipe, process, record) = (process.pipe.clone(), process.number, record.clone());
        let (mut rush, mut rng) = (rush.subscribe(), ChaCha8Rng::seed_from_u64(seed));
        rng.set_stream(1 + 2 * process as u64 + u64::from(only_reads));
        let mut client = Client { process, pipe, record, only_reads, rng, lease: None };
        tokio::spawn(async move {
            while match workload {
                Workload::Register | Workload::Store => client.call_register().await,
                Workload::Queue => client.call_queue().await,
            } {
                let rest = Duration::from_millis(client.rng.random_range(REST));
                let _ = timeout(rest, rush.wait_for(|until| Instant::now() < *until)).await;
            }
        });
    }
}

/// Takes the lock again and again, and writes to the resource while the process counts on it. One more
/// write is held back until the next grant, as if its holder had been paused.
async fn hold_in_turn(
    (process, pipe): (usize, Pipe),
    record: Arc<Mutex<Record>>,
    mut rng: ChaCha8Rng,
) -> Option<()> {
    let call = async |call| {
        let asked = lock(&record).now();
        let Reply::Holds(Some(token)) = pipe.ask(Request::Lock(call)).await? else {
            return Some(None);
        };
        let mut record = lock(&record);
        record.fence(process).rely(token, asked);
        Some(Some(Grant { token, asked, heard: record.now() }))
    };
    let mut held_back = None;
    loop {
        sleep(Duration::from_millis(rng.random_range(REST))).await;
        let Some(grant) = call(fencing::Call::Lock).await? else { continue };
        lock(&record).fence(process).grant(grant);
        held_back
            .replace(grant)
            .into_iter()
            .for_each(|late| lock(&record).fence(process).write(late));
        for _ in 0..rng.random_range(1..12) {
            lock(&record).fence(process).write(grant);
            sleep(Duration::from_millis(rng.random_range(REST))).await;
            if call(fencing::Call::Check).await?.is_none() {
                break;
            }
        }
        call(fencing::Call::Unlock).await?;
    }
}

fn lock(record: &Mutex<Record>) -> MutexGuard<'_, Record> {
    record.lock().expect("no client has panicked")
}

/// Each method makes one call, and says whether the process still runs.
impl Client {
    async fn call_register(&mut self) -> bool {
        let choose = |expected, new| match (self.only_reads, self.rng.random()) {
            (true, _) => Call::Read,
            (false, true) => Call::Write(new),
            (false, false) => Call::CompareAndSet { expected, new },
        };
        let (index, call) = lock(&self.record).begin(self.process, choose);
        let reply = self.pipe.ask(Request::Call(call)).await;
        reply.inspect(|reply| lock(&self.record).end(index, reply)).is_some()
    }

    async fn call_queue(&mut self) -> bool {
        // A worker drops one job in three, whose lease must then end.
        let lease = self.lease.take().filter(|_| self.rng.random_ratio(2, 3));
        let ticket = lock(&self.record).begin_job(self.process, |ledger| match lease {
            Some(Lease { job, token, .. }) => jobs::Call::Complete { job, token },
            None if self.only_reads => jobs::Call::Audit,
            None => ledger.choose(&mut self.rng),
        });
        let reply = self.pipe.ask(Request::Job(ticket.call.clone())).await;
        lock(&self.record).end_job(self.process, &ticket, reply.as_ref());
        if let Some(Reply::Job(jobs::Answer::Output(Output::Claimed(lease)))) = &reply {
            self.lease = Some(lease.clone());
        }
        reply.is_some()
    }
}
