//! Ordered members over real sockets: through the library, and as processes of the command.
#![cfg(target_os = "linux")]

mod addresses;
mod backups;
mod bad_input;
mod command;
mod connections;
mod delivery;
mod diagnosis;
mod direct;
mod durable;
mod endpoints;
mod environment;
mod founding;
mod http;
mod init;
mod keys;
mod levels;
mod library;
mod long;
mod machines;
mod namespaces;
mod offices;
mod once;
mod operations;
mod orchestrator;
mod replicas;
mod restarts;
mod senders;
mod storage;
mod support;
mod system;
mod tls;
