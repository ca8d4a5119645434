//! The four orders, with agreed views.

mod campaign;
mod cluster;
mod failures;
mod membership;
mod partitions;
