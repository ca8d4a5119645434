//! Estimates for sizing a cluster. They assume rounds in step, no loss, and uniform choice of peers.
//!
//! ```
//! use std::time::Duration;
//! use ordercast_gossip::{Direction, sizing};
//!
//! assert_eq!(sizing::rounds_to_reach_all(1000, 1, Direction::Push), 18);
//! let traffic = sizing::bytes_per_second(3, Duration::from_secs(1), 2000);
//! assert_eq!((traffic, 1000.0 * traffic), (6e3, 6e6));
//! ```

use std::time::Duration;

use crate::{Direction, Stop};

/// The mean number of nodes that one round newly informs, when `informed` of `nodes` know.
pub fn newly_informed(nodes: usize, informed: f64, fanout: usize, direction: Direction) -> f64 {
    if nodes < 2 {
        return 0.0;
    }
    let (others, informed) = (nodes as f64 - 1.0, informed.clamp(0.0, nodes as f64));
    let fanout = fanout.min(nodes - 1);
    let mut missed = 1.0;
    if direction.pushes() {
        missed *= (1.0 - fanout as f64 / others).powf(informed);
    }
    if direction.pulls() {
        let ignorant = |asked| (1.0 - informed / (others - asked as f64)).max(0.0);
        missed *= (0..fanout).map(ignorant).product::<f64>();
    }
    (nodes as f64 - informed) * (1.0 - missed)
}

/// About how many rounds news takes to reach all of `nodes`, if nobody loses interest:
/// the round after which fewer than half a node is expected not to know.
///
/// # Panics
/// If `fanout` is zero.
pub fn rounds_to_reach_all(nodes: usize, fanout: usize, direction: Direction) -> u32 {
    assert!(fanout > 0, "news needs a fanout of at least 1");
    let (mut informed, mut rounds) = (1.0, 0);
    // The second bound keeps rounding from stalling the sum when `nodes` is astronomical.
    while nodes as f64 - informed >= 0.5 && rounds < 1000 {
        informed += newly_informed(nodes, informed, fanout, direction);
        rounds += 1;
    }
    rounds
}

/// The share of a large cluster that a pushed rumor never reaches, if nodes are blind.
/// With feedback, the share is smaller.
pub fn share_missed(stop: Stop) -> f64 {
    // Each informed node makes k contacts on average, so the share s solves s = exp(-k(1 - s)).
    let (Stop::Counter(k) | Stop::Coin(k)) = stop;
    (0..10_000).fold(0.0, |share: f64, _| (f64::from(k) * (share - 1.0)).exp())
}

/// What one node sends in a second, before replies, if each contact carries `bytes`.
pub fn bytes_per_second(fanout: usize, period: Duration, bytes: usize) -> f64 {
    fanout as f64 * bytes as f64 / period.as_secs_f64()
}
