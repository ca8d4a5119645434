//! Gossip over real sockets: through the library, and as processes of the command.
#![cfg(target_os = "linux")]

mod addresses;
mod cluster;
mod command;
mod counting;
mod custom_states;
mod deletion;
mod library;
mod simulation;
mod stored;
mod strangers;
#[allow(dead_code, unused_imports, reason = "the tests of ordered members use the rest")]
#[path = "../ordered/support/mod.rs"]
mod support;
