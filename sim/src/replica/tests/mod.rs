//! What the simulator reports of applications' machines, and the promises of the library itself.

mod machines;
mod promises;
mod ready_made;
mod upgrades;

use crate::seeds::chosen as seeds;
