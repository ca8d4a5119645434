//! Locks within a machine whose version rises, which makes commands that are under way go round again.

use std::{cell::Cell, thread, time::Duration};

use ordercast::{
    Codec, Context, Embeds, Machine,
    locks::{Command, Locks, Standing},
};
use tokio::time::timeout;

use super::{durable, ready, status_where};
use crate::library::soon;

const LAST_VERSION: u32 = 10;

#[derive(Default)]
struct SlowToUpgrade(Locks);

impl Machine for SlowToUpgrade {
    type Command = Command;
    type Output = Standing;
    type Snapshot = Locks;
    const CODEC: Codec = Locks::CODEC;
    const VERSION: u32 = LAST_VERSION;

    fn apply(&mut self, command: Command, context: &mut Context<'_>) -> Standing {
        self.0.apply(command, context)
    }

    /// Meanwhile callers give up claims that they have sent under the version before.
    fn on_upgrade(&mut self, _: u32, _: &mut Context<'_>) {
        thread::sleep(Duration::from_millis(30));
    }

    fn snapshot(&self) -> Locks {
        self.0.clone()
    }

    fn restore(&mut self, locks: Locks) {
        self.0 = locks;
    }
}

impl Embeds<Locks> for SlowToUpgrade {
    fn part(&self) -> &Locks {
        &self.0
    }

    fn wrap(command: Command) -> Command {
        command
    }

    fn unwrap(output: Standing) -> Option<Standing> {
        Some(output)
    }
}

#[tokio::test]
async fn a_wait_for_a_lock_that_is_cancelled_as_the_version_rises_leaves_no_claim() {
    let directory = tempfile::tempdir().unwrap();
    let config = durable(directory.path()).hold_version(1);
    let (a, is_done) = (ready(config, SlowToUpgrade::default()).await, Cell::new(false));
    let upgrade = async {
        for version in 2..=LAST_VERSION {
            a.allow_version(version).await.unwrap();
            status_where(&a, |status| status.version == version).await;
        }
        is_done.set(true);
    };
    let term = Duration::from_secs(3600);
    let held = soon(a.lock("x", term)).await.unwrap();
    let give_up = async {
        while !is_done.get() {
            timeout(Duration::from_millis(1), a.lock("x", term)).await.unwrap_err();
        }
    };
    tokio::join!(upgrade, give_up);
    drop(held);
    soon(a.lock("x", term)).await.map(drop).unwrap();
}
