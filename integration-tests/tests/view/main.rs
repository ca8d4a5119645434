//! The four orders, with agreed views, and what consensus must do alike.

mod campaign;
mod causal_only;
mod cluster;
mod direct;
mod failures;
mod golden;
mod levels;
mod long_links;
mod membership;
mod operations;
mod partitions;
mod slow_links;
mod state;
mod transfers;
