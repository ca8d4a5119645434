//! A machine that embeds the ready-made map and locks, and a member's use of it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ordercast::{
    Codec, CommandError, Context, Embeds, LockGuard, Machine, Replicated,
    locks::{self, Locks, Standing},
    map::{self, Entry, Map},
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    Defect,
    calls::{CALL_TIMEOUT, Reply, State},
    fencing,
    linearizability::{Call, INITIAL},
};

const KEY: &str = "register";
/// Some leases outlast a failover, and a freeze outlasts all.
const TERM: Duration = Duration::from_millis(1200);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Store {
    /// The process whose founding state this stems from.
    founder: usize,
    shortens_leases: bool,
    map: Map<String, u64>,
    locks: Locks,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    Map(map::Command<String, u64>),
    Locks(locks::Command),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Output {
    Found(State),
    Locks(Standing),
}

impl Store {
    pub(super) fn new(founder: usize, defect: Option<Defect>) -> Self {
        let shortens_leases = defect == Some(Defect::ShortensLeases);
        Self { founder, shortens_leases, map: Map::default().history(16), locks: Locks::default() }
    }

    fn state(&self, entry: Option<&Entry<u64>>) -> State {
        let (value, applied) = entry.map_or((INITIAL, 0), |entry| (entry.value, entry.revision));
        State { value, founder: self.founder, applied, digest: 0 }
    }
}

impl Machine for Store {
    type Command = Command;
    type Output = Output;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, command: Command, context: &mut Context<'_>) -> Output {
        match command {
            Command::Map(command) => {
                let previous = self.map.apply(command, context).previous;
                Output::Found(self.state(previous.as_ref()))
            }
            Command::Locks(mut command) => {
                if let locks::Command::Acquire { term, .. } = &mut command {
                    *term /= if self.shortens_leases { 8 } else { 1 };
                }
                Output::Locks(self.locks.apply(command, context))
            }
        }
    }

    fn on_timer(&mut self, key: u64, context: &mut Context<'_>) {
        self.map.on_timer(key, context);
        self.locks.on_timer(key, context);
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, store: Self) {
        *self = store;
    }

    fn digest(&self, _version: u32) -> Option<u64> {
        ordercast::digest(self)
    }
}

impl Embeds<Locks> for Store {
    fn part(&self) -> &Locks {
        &self.locks
    }

    fn wrap(command: locks::Command) -> Command {
        Command::Locks(command)
    }

    fn unwrap(output: Output) -> Option<Standing> {
        if let Output::Locks(standing) = output { Some(standing) } else { None }
    }
}

/// A replica, and the lock if it has been granted to this process.
#[derive(Clone)]
pub(super) struct Holder {
    pub(super) replica: Replicated<Store>,
    guard: Arc<Mutex<Option<LockGuard>>>,
}

impl Holder {
    pub(super) fn new(replica: Replicated<Store>) -> Self {
        Self { replica, guard: Arc::default() }
    }

    /// Gives `None` if the outcome is unknown.
    pub(super) async fn call_map(&self, call: Call, defect: Option<Defect>) -> Option<Reply> {
        let command = match call {
            Call::Read => {
                if defect != Some(Defect::SkipsBarrier) {
                    timeout(CALL_TIMEOUT, self.replica.barrier()).await.ok()?.ok()?;
                }
                let state = self.replica.read(|store| store.state(store.map.get(KEY)));
                // With no state at all, a read with no barrier would be caught before any fault.
                return (defect.is_none() || state.applied > 0).then_some(Reply::Found(state));
            }
            Call::Write(new) => map::Command::put(KEY, new),
            Call::CompareAndSet { expected: INITIAL, new } => {
                map::Command::put(KEY, new).if_absent()
            }
            Call::CompareAndSet { expected, new } => map::Command::put(KEY, new).if_value(expected),
        };
        match self.replica.execute(&Command::Map(command), CALL_TIMEOUT).await {
            Ok(Output::Found(state)) => Some(Reply::Found(state)),
            Err(CommandError::Busy | CommandError::Closed) => Some(Reply::Refused),
            _ => None,
        }
    }

    pub(super) async fn call_lock(&self, call: fencing::Call) -> Reply {
        let guard = || self.guard.lock().expect("no call has panicked");
        match call {
            fencing::Call::Lock => {
                let granted = timeout(4 * TERM, self.replica.lock(KEY, TERM)).await;
                *guard() = granted.ok().and_then(Result::ok);
            }
            fencing::Call::Check => {}
            fencing::Call::Unlock => *guard() = None,
        }
        Reply::Holds(guard().as_ref().filter(|guard| guard.is_held()).map(LockGuard::token))
    }
}
