//! The group's level: held, raised, and kept from members that are too low.

use ordercast::{Config, Level, Order};
use tokio::task::JoinSet;

use crate::{
    library::{founders, soon},
    support::{Group, exchange, expect, wait_until},
};

#[test]
fn a_group_rises_once_its_last_member_allows_it_and_then_refuses_a_lower_one() {
    for flags in ["--order sequencer", "--order consensus --data-dir {dir}/{name}"] {
        let group = Group::new("abc", flags);
        let held = || group.start_with("c", "--hold-level 1", |_| {});
        let (mut a, mut b, mut c) = (group.start("a"), group.start("b"), held());
        exchange(&mut [&mut a, &mut b, &mut c]);
        wait_until("a to know who holds it", || {
            a.status()["level_held_by"] == serde_json::json!(["c"])
        });
        expect(&format!("status {}", a.address), 0, "level      1, held there by c");

        c.stop();
        c = group.start("c");
        exchange(&mut [&mut a, &mut b, &mut c]);
        for member in [&a, &b, &c] {
            wait_until("the rise", || member.status()["level"] == 2);
        }

        c.stop();
        c = held();
        assert_eq!(c.exit(), Some(1));
        assert!(c.errors().contains("group is at level 2, and this member"), "{}", c.errors());
        exchange(&mut [&mut a, &mut b]);
    }
}

#[tokio::test]
async fn a_hold_is_ended_while_the_group_runs() {
    for order in [Order::Causal, Order::Consensus] {
        let (mut senders, mut readers) = (Vec::new(), JoinSet::new());
        for config in founders::<3>(order).map(|it| Config::hold_level(it, Level::FIRST)) {
            let (sender, mut events) = config.start::<u8>().await.unwrap();
            readers.spawn(async move { while let Ok(Some(_)) = events.recv().await {} });
            senders.push(sender);
        }
        for sender in &senders {
            soon(sender.ready()).await.unwrap();
            assert_eq!(sender.status().await.unwrap().level, Level::FIRST);
            sender.allow_level(Level::NEWEST).await.unwrap();
        }
        for sender in &senders {
            soon(async { while sender.status().await.unwrap().level < Level::NEWEST {} }).await;
        }
    }
}
