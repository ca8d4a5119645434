//! From the first release to this code. These tests build that release from the git history, so
//! they run only when asked: `cargo test --test upgrade -- --ignored`.
#![cfg(target_os = "linux")]

mod gossip;
mod ordered;
mod release;
#[allow(dead_code, unused_imports, reason = "the tests of ordered members use the rest")]
#[path = "../ordered/support/mod.rs"]
mod support;
