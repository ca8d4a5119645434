//! Ordered members over real sockets: through the library, and as processes of the command.
#![cfg(target_os = "linux")]

mod bad_input;
mod command;
mod connections;
mod delivery;
mod diagnosis;
mod durable;
mod keys;
mod library;
mod long;
mod namespaces;
mod restarts;
mod storage;
mod support;
