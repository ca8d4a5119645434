//! Total order by consensus, in the simulator.

mod campaign;
