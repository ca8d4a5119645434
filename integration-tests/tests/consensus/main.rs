//! Total order by consensus, in the simulator.

mod backups;
mod campaign;
mod checkers;
mod cluster;
mod durability;
mod early_commit;
mod leadership;
mod leaving;
mod levels;
mod load;
mod membership;
mod offices;
mod operations;
mod overload;
mod reads;
mod wire;
