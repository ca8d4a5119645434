//! Ordered group messaging over TCP, and gossip over UDP.

mod address;
#[allow(dead_code)]
mod key;

pub use address::{Address, Exposed, InvalidAddress};
pub use key::{KeyError, Keyring};
pub use ordercast_protocol::{InvalidName, Name};

/// A number from the operating system's random source, for ids and seeds.
///
/// # Panics
/// If the system has no such source. No identity would then be safe to use.
#[allow(dead_code)]
pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the operating system provides randomness")
}
