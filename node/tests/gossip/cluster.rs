//! Processes of `ordercast gossip` that share one seed.

use std::{
    cell::Cell,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{BINARY, Process, free_address, wait_for, wait_until};

pub(crate) struct Cluster {
    pub(crate) seed: SocketAddr,
    dir: TempDir,
    starts: Cell<usize>,
}

impl Cluster {
    pub(crate) fn new() -> Self {
        Self { seed: free_address(), dir: TempDir::new().unwrap(), starts: Cell::new(0) }
    }

    pub(crate) fn path(&self, file: &str) -> String {
        self.dir.path().join(file).display().to_string()
    }

    /// The first process to start is the seed.
    pub(crate) fn start(&self, name: &str, flags: &str) -> Process {
        let address = if self.starts.get() == 0 { self.seed } else { free_address() };
        self.start_at(name, address, flags, |_| {})
    }

    pub(crate) fn start_at(
        &self,
        name: &str,
        address: SocketAddr,
        flags: &str,
        adjust: impl FnOnce(&mut Command),
    ) -> Process {
        self.starts.set(self.starts.get() + 1);
        let words = format!("gossip --name {name} --listen {address} --seed {} {flags}", self.seed);
        let mut command = Command::new(BINARY);
        command.args(words.split_whitespace());
        let log = self.dir.path().join(format!("{}.log", self.starts.get()));
        Process::spawn(name, address, &log, command, adjust)
    }
}

pub(crate) trait Gossiping {
    /// Sends a line, and waits for the next event of this type.
    fn ask(&mut self, line: &str, answer: &str) -> Value;
    fn get(&mut self, key: &str) -> u64;
    fn await_value(&mut self, key: &str, value: u64);
    fn await_member(&mut self, name: &str, state: &str);
    fn await_message(&mut self, data: &str);
}

impl Gossiping for Process {
    fn ask(&mut self, line: &str, answer: &str) -> Value {
        let before = self.events(answer).len();
        self.tell(format!("{line}\n"));
        wait_for(format!("an answer to `{line}`"), || self.events(answer).into_iter().nth(before))
    }

    fn get(&mut self, key: &str) -> u64 {
        self.ask(&format!("get {key}"), "value")["value"].as_u64().unwrap()
    }

    fn await_value(&mut self, key: &str, value: u64) {
        wait_until(format!("{key} to be {value} at {}", self.name), || self.get(key) == value);
    }

    fn await_member(&mut self, name: &str, state: &str) {
        wait_until(format!("{} to see {name} {state}", self.name), || {
            let latest = self.events("member").into_iter().rfind(|event| event["name"] == name);
            latest.is_some_and(|event| event["state"] == state)
        });
    }

    fn await_message(&mut self, data: &str) {
        wait_until(format!("{} to get `{data}`", self.name), || {
            self.events("message").iter().any(|event| event["data"] == data)
        });
    }
}

/// How many datagrams the process that serves `metrics` has dropped for `cause`.
pub(crate) fn dropped(metrics: SocketAddr, cause: &str) -> u64 {
    figure(metrics, "dropped_total", &format!("cause=\"{cause}\"")).unwrap_or(0)
}

/// The value of a metric of gossip that has `label`.
pub(crate) fn figure(metrics: SocketAddr, name: &str, label: &str) -> Option<u64> {
    let mut stream = wait_for("metrics", || TcpStream::connect(metrics).ok());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).unwrap();
    let name = format!("ordercast_gossip_{name}{{");
    let mut lines = page.lines().filter(|line| line.starts_with(&name));
    let line = lines.find(|line| line.contains(label));
    line.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
}
