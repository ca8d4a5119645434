//! Gossip and SWIM in the simulator.

mod beside_foca;
mod campaign;
mod catch_up;
mod cluster;
mod deletion;
mod epidemics;
mod limits;
mod membership;
mod messages;
mod state;
