//! The four orders, with agreed views.

mod campaign;
mod cluster;
mod failures;
mod golden;
mod membership;
mod partitions;
