//! The founders of one group, and the means to start them.

use std::{cell::Cell, collections::BTreeMap, net::SocketAddr, path::PathBuf, process::Command};

use tempfile::TempDir;

use super::{HIDDEN, Network, Process, binary, expect, free_address};

pub(crate) struct Group {
    pub(crate) addresses: BTreeMap<String, SocketAddr>,
    /// If set, every connection between founders passes through it.
    pub(crate) network: Option<Network>,
    /// A program, with its arguments, that runs each member.
    pub(crate) launcher: String,
    /// The command that members are started with from now on.
    pub(crate) binary: String,
    pub(crate) flags: String,
    directory: TempDir,
    started: Cell<usize>,
}

impl Group {
    /// Each letter of `names` is a founder. In `flags`, `{dir}` stands for a scratch directory, and
    /// `{name}` for the member's name.
    pub(crate) fn new(names: &str, flags: &str) -> Self {
        let addresses = names.chars().map(|name| (name.into(), free_address())).collect();
        let directory = tempfile::tempdir().unwrap();
        Self {
            addresses,
            network: None,
            launcher: "env".into(),
            binary: binary(),
            flags: flags.into(),
            directory,
            started: Cell::new(0),
        }
    }

    pub(crate) fn proxied(self) -> Self {
        Self { network: Some(Network::new(&self.addresses)), ..self }
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    /// The `--peer` flags of a founder.
    pub(crate) fn peers(&self, me: &str) -> String {
        let route = |(name, direct): (&String, &SocketAddr)| {
            let proxy = self.network.as_ref().and_then(|network| network.route(me, name));
            format!(" --peer {name}={}", proxy.unwrap_or(*direct))
        };
        let hidden = if self.network.is_some() { HIDDEN } else { "" };
        self.addresses.iter().map(route).collect::<String>() + " " + hidden
    }

    pub(crate) fn start(&self, name: &str) -> Process {
        self.start_with(name, "", |_| {})
    }

    pub(crate) fn start_with(
        &self,
        name: &str,
        flags: &str,
        adjust: impl FnOnce(&mut Command),
    ) -> Process {
        let flags = format!("{} {} {flags}", self.flags, self.peers(name));
        self.spawn(name, self.addresses[name], &flags, adjust)
    }

    /// Starts all founders, and waits for their first view.
    pub(crate) fn form<const N: usize>(&self) -> [Process; N] {
        let mut all: Vec<_> = self.addresses.keys().map(|name| self.start(name)).collect();
        all.iter_mut().for_each(|process| drop(process.await_event("view")));
        all.try_into().ok().expect("as many as there are founders")
    }

    /// Starts a member at a new address, to join through `via`.
    pub(crate) fn join(&self, name: &str, via: &Process) -> Process {
        self.outsider(name, &format!("{} --join {}", self.flags, via.address))
    }

    /// Starts a member at a new address, with these flags alone.
    pub(crate) fn outsider(&self, name: &str, flags: &str) -> Process {
        self.spawn(name, free_address(), flags, |_| {})
    }

    pub(crate) fn spawn(
        &self,
        name: &str,
        address: SocketAddr,
        flags: &str,
        adjust: impl FnOnce(&mut Command),
    ) -> Process {
        let directory = self.directory.path().to_str().unwrap();
        let words = format!("node --name {name} --listen {address} {flags}");
        let fill = |word: &str| word.replace("{dir}", directory).replace("{name}", name);
        let mut launcher = self.launcher.split_whitespace().map(fill);
        let mut command = Command::new(launcher.next().unwrap());
        command.args(launcher).arg(&self.binary).args(words.split_whitespace().map(fill));
        Process::spawn(name, address, &self.next_log(name), command, adjust)
    }

    pub(crate) fn next_log(&self, name: &str) -> PathBuf {
        self.started.set(self.started.get() + 1);
        self.path(&format!("{name}-{}.log", self.started.get()))
    }

    /// Runs `ordercast check` on the logs, and expects it to pass.
    #[track_caller]
    pub(crate) fn check<'a>(flags: &str, processes: impl IntoIterator<Item = &'a Process>) {
        let logs = processes.into_iter().map(|process| format!(" {}", process.log.display()));
        expect(&format!("check {flags}{}", logs.collect::<String>()), 0, "ok: ");
    }
}

/// A file's content as people save it, and the lines in it: several scripts, both kinds of line
/// end, repeats, empty lines, what JSON must escape, and no line end after the last.
pub(crate) fn text(author: &str, lines: usize) -> (String, Vec<String>) {
    let line = |number: usize| match number % 7 {
        0 => format!("{author} {number}: Žluťoučký kůň, 敏捷的狐狸, ثعلب 🦊"),
        1 => String::new(),
        2 | 3 => "the same again".into(),
        4 => format!("\t\"{number}\" \\ \u{1} \r }}"),
        _ => format!("{author} wrote line {number} {}", "word ".repeat(number % 23)),
    };
    let lines: Vec<_> = (0..lines - 1).map(line).chain(["the end".into()]).collect();
    let ended =
        lines.iter().zip(["\n", "\r\n", "\n"].iter().cycle()).flat_map(|(l, end)| [l, *end]);
    (ended.collect::<String>().trim_end().into(), lines)
}
