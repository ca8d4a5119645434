use std::time::Duration;

use super::{Config, Event, Order, Remote, config::Host};
use crate::{Keyring, Level, endpoint::wire::Wire};

#[tokio::test]
async fn members_of_both_wire_versions_form_one_group_whichever_dials() {
    let keys = Keyring::parse(&"a".repeat(64)).unwrap();
    let scenario = async |order| {
        let mut members: Vec<(crate::Sender<u8>, _)> = Vec::new();
        for (name, wire) in [("a", Wire::One), ("b", Wire::Two), ("c", Wire::One)] {
            let mut config = Config::new(name, "127.0.0.1:0").order(order).keys(keys.clone());
            if wire == Wire::One {
                config = config.hold_level(Level::FIRST);
            }
            let Host::Own(endpoint) = &mut config.host else { unreachable!() };
            endpoint.settings.newest_wire = wire;
            let via = members.last().map(|(sender, _)| sender.local_addr());
            let (sender, mut events) =
                via.into_iter().fold(config, Config::join).start().await.unwrap();
            let delivered = tokio::spawn(async move {
                loop {
                    match events.recv().await.unwrap().unwrap() {
                        Event::Deliver(_) => break events,
                        // Wire 1 has no way to say that a member has no state.
                        Event::SnapshotWanted(request) => request.provide("state"),
                        _ => {}
                    }
                }
            });
            sender.ready().await.unwrap();
            members.push((sender, delivered));
        }
        let old = Remote::new(members[0].0.local_addr().into(), Some(keys.clone()));
        assert!(old.retire().await.unwrap_err().to_string().contains("upgrade it first"));
        let dir = tempfile::tempdir().unwrap();
        let backup = old.backup(dir.path().join("backup"), drop).await;
        assert!(backup.unwrap_err().to_string().contains("upgrade it first"));
        members[1].0.send(&1).await.unwrap();
        let mut kept = Vec::new();
        for (_, delivered) in &mut members {
            kept.push(delivered.await.unwrap());
        }
    };
    for order in [Order::Sequencer, Order::Consensus] {
        tokio::time::timeout(Duration::from_secs(90), scenario(order)).await.unwrap();
    }
}
