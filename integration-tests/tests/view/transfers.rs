//! States of many parts, which the other campaigns do not have, under seeded faults.

use std::{
    error::Error,
    ops::Range,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use ordercast_integration_tests::seeds;
use ordercast_protocol::spool::{Backing, Spool};
use ordercast_protocol::{Broadcast, Group, Level};
use ordercast_sim::{Network, Sim};
use ordercast_view::{Config, sequencer};

use crate::cluster::{Cluster, millis};

/// A spool's file that has no room for every third piece. It holds its bytes, and counts the pieces.
#[derive(Debug, Default)]
struct Crowded(Mutex<(Vec<u8>, usize)>);

impl Backing for Crowded {
    fn size(&self) -> u64 {
        self.0.lock().unwrap().0.len() as u64
    }

    fn append(&self, piece: &[u8]) -> bool {
        let (bytes, pieces) = &mut *self.0.lock().unwrap();
        *pieces += 1;
        (!pieces.is_multiple_of(3)).then(|| bytes.extend_from_slice(piece)).is_some()
    }

    fn finish(&self) {}

    fn read(&self, range: Range<u64>) -> Option<Bytes> {
        Some(self.0.lock().unwrap().0[range.start as usize..range.end as usize].to_vec().into())
    }

    fn fetch(&self, offset: u64) -> Result<Bytes, Box<dyn Error + Send + Sync>> {
        Ok(self.read(offset..self.size()).unwrap())
    }
}

/// Gives whether a member died while the joiner had a part of the state.
fn fetch(seed: u64) -> bool {
    let mut config = Config::default();
    if seed.is_multiple_of(3) {
        config = config.spool(Spool::new(200_000, || Arc::new(Crowded::default())));
    }
    let mut cluster = Cluster::unstarted("abc", config, sequencer);
    cluster.sim = Sim::new(seed, Network::default());
    cluster.highest_level = [Level::FIRST, Level::SECOND][seed as usize % 2];
    "abc".chars().for_each(|member| cluster.start(member));
    // No two parts are alike.
    let state = Vec::from_iter((0..8 + seed % 11).map(|line| format!("{line:3}").repeat(25_000)));
    for line in &state {
        cluster.run_until(|cluster| cluster.try_send('a', line));
    }
    cluster.run(millis(100));

    let (delay, loss) = (millis(5)..=millis(5 + seed % 13 * 3), (seed % 7) as f64 / 50.0);
    cluster.sim.set_network(Network::default().delay(delay).loss(loss).duplication(0.1));
    cluster.start('d');
    cluster.with('d', |layer, _| layer.set_round_trip(millis(seed % 5 * 40)));
    let has_some = |cluster: &mut Cluster<_>| {
        let transfer = cluster.with('d', |layer, _| Broadcast::status(layer).transfer);
        transfer.is_some_and(|it| it.received > seed % 23 * 50_000)
    };
    cluster.run_until(|cluster| has_some(cluster) || !cluster.app('d').state.is_empty());
    let victim = "abc".chars().nth(seed as usize % 17 % 6).filter(|_| has_some(&mut cluster));
    victim.inspect(|victim| cluster.kill(*victim));
    cluster.run(millis(1_000));
    cluster.sim.set_network(Network::default());
    cluster.run_until(|cluster| !cluster.app('d').state.is_empty());
    assert!(cluster.app('d').state == state, "the joiner has another state");
    victim.is_some()
}

/// The name lets the command for all campaigns find it.
mod campaign {
    #[test]
    fn a_state_of_many_parts_arrives_whole() {
        let (mut runs, mut interrupted) = (0, 0);
        super::seeds::each(60, |seed| {
            (runs, interrupted) = (runs + 1, interrupted + usize::from(super::fetch(seed)));
        });
        assert!(interrupted >= runs / 5, "a member died in only {interrupted} of {runs} transfers");
    }
}
