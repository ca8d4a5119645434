//! The four orders, with agreed views, and what consensus must do alike.

mod campaign;
mod cluster;
mod failures;
mod golden;
mod levels;
mod membership;
mod operations;
mod partitions;
mod slow_links;
mod state;
