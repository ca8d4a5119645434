//! Groups of real processes, and a network between them that a test can tamper with.

mod authority;
mod group;
pub(crate) mod http;
mod network;
mod process;

use std::{
    fmt::Display,
    net::{SocketAddr, TcpListener},
    process::{Command, Output},
    sync::atomic::{AtomicU32, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

pub(crate) use authority::Authority;
pub(crate) use group::{Group, text};
pub(crate) use network::Network;
pub(crate) use process::{Process, exchange, kill_together, resident_kib};
pub(crate) use rustix::process::Signal;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_ordercast");
/// Nobody dials this, so a member that has it is reached only where a test's flags say.
pub(crate) const HIDDEN: &str = "--advertise 0.0.0.0:0";
pub(crate) const ORDERS: [&str; 5] = ["fifo", "causal", "sequencer", "vote", "consensus"];
/// Generous, since it only runs out when a test fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// The command under test. Naming another build shows whether that has a fault that a test covers.
pub(crate) fn binary() -> String {
    std::env::var("ORDERCAST_TEST_BINARY").unwrap_or_else(|_| BINARY.into())
}

/// Polls until `probe` gives something.
#[track_caller]
pub(crate) fn wait_for<T>(what: impl Display, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "gave up waiting for {what}"),
        }
        sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: impl Display, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// An address that stays free while its member is down: each test process has a loopback address
/// of its own, and never hands out a port twice.
pub(crate) fn free_address() -> SocketAddr {
    static NEXT_PORT: AtomicU32 = AtomicU32::new(20_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let next = || ([127, high + 1, middle, low], NEXT_PORT.fetch_add(1, Ordering::Relaxed) as u16);
    // The probe must not listen. A process that another test starts would hold its port for a moment.
    let probe = tokio::net::TcpSocket::new_v4().unwrap();
    probe.set_reuseaddr(true).unwrap();
    wait_for("a free port", || probe.bind(next().into()).ok());
    probe.local_addr().unwrap()
}

/// A free port on every address, and the way to it over loopback.
pub(crate) fn free_wildcard() -> (SocketAddr, SocketAddr) {
    let wildcard = TcpListener::bind("0.0.0.0:0").unwrap().local_addr().unwrap();
    (wildcard, ([127, 0, 0, 1], wildcard.port()).into())
}

/// Runs the command to its end. Gives the exit status, and both outputs.
pub(crate) fn run(words: &str) -> (i32, String) {
    let Output { status, stdout, stderr } =
        Command::new(binary()).args(words.split_whitespace()).output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[track_caller]
pub(crate) fn expect(words: &str, status: i32, text: &str) {
    let (actual, output) = run(words);
    assert!(actual == status && output.contains(text), "`{words}` gave {actual}:\n{output}");
}
