//! One child process, whose outputs go to files.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Seek, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;

use super::{run, wait_for, wait_until};

pub(crate) struct Process {
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
    pub(crate) child: Child,
    pub(crate) log: PathBuf,
    errors: PathBuf,
    unread: BufReader<File>,
    delivered: usize,
    /// The events read so far, apart from deliveries.
    others: Vec<Value>,
}

pub(crate) fn resident_kib(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

/// Has each member send a line that is new, and waits until all have delivered all of them.
#[track_caller]
pub(crate) fn exchange(members: &mut [&mut Process]) {
    static ROUND: AtomicUsize = AtomicUsize::new(0);
    let names: Vec<_> = members.iter().map(|member| member.name.clone()).collect();
    // A member skips what was sent before it came in.
    for member in members.iter_mut() {
        let is_listed = |view: &Value, name: &String| {
            view["members"].as_array().unwrap().contains(&name.as_str().into())
        };
        wait_until(format!("{} to be in a view with {names:?}", member.name), || {
            member
                .events("view")
                .pop()
                .is_some_and(|view| names.iter().all(|name| is_listed(&view, name)))
        });
    }
    let line = format!("round {}", ROUND.fetch_add(1, Ordering::Relaxed));
    members.iter_mut().for_each(|member| member.tell(format!("{line}\n")));
    for member in members {
        for name in &names {
            let what = format!("{} to deliver `{line}` from {name}", member.name);
            wait_until(what, || member.texts_from(name).contains(&line));
        }
    }
}

impl Process {
    /// `adjust` may redirect the input or output. It is otherwise a pipe, and the file `log`.
    pub(crate) fn spawn(
        name: &str,
        address: SocketAddr,
        log: &Path,
        mut command: Command,
        adjust: impl FnOnce(&mut Command),
    ) -> Self {
        let errors = log.with_extension("err");
        command.stdin(Stdio::piped()).stdout(File::create(log).unwrap());
        adjust(command.stderr(File::create(&errors).unwrap()));
        let (child, unread) = (command.spawn().unwrap(), BufReader::new(File::open(log).unwrap()));
        let (name, log) = (name.into(), log.into());
        Self { name, address, child, log, errors, unread, delivered: 0, others: Vec::new() }
    }

    pub(crate) fn tell(&mut self, input: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    /// Feeds `bursts` of 100 numbered lines, 100 bursts a second, or until the process ends.
    pub(crate) fn stream(&mut self, bursts: usize) {
        let (mut stdin, name) = (self.child.stdin.take().unwrap(), self.name.clone());
        thread::spawn(move || {
            (0..bursts).try_for_each(|burst| {
                thread::sleep(Duration::from_millis(10));
                let lines = (1..=100).map(|line| format!("{name} says {}\n", 100 * burst + line));
                stdin.write_all(lines.collect::<String>().as_bytes())
            })
        });
    }

    /// After SIGSTOP, this returns once the process has stopped.
    pub(crate) fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
    }

    /// The exit status, or `None` if a signal ended the process.
    #[track_caller]
    pub(crate) fn exit(&mut self) -> Option<i32> {
        wait_for(format!("{} to exit", self.name), || self.child.try_wait().unwrap()).code()
    }

    /// Ends the process cleanly.
    #[track_caller]
    pub(crate) fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit(), Some(0));
    }

    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    fn catch_up(&mut self) {
        let mut line = Vec::new();
        while self.unread.read_until(b'\n', &mut line).unwrap() > 0 {
            if !line.ends_with(b"\n") {
                self.unread.seek(std::io::SeekFrom::Current(-(line.len() as i64))).unwrap();
                break;
            } else if line.starts_with(br#"{"type":"deliver""#) {
                self.delivered += 1;
            } else if line.starts_with(b"{") {
                self.others.push(serde_json::from_slice(&line).unwrap());
            }
            line.clear();
        }
    }

    pub(crate) fn delivered(&mut self) -> usize {
        self.catch_up();
        self.delivered
    }

    /// The events of one type so far. For deliveries, see [`deliveries`](Self::deliveries).
    pub(crate) fn events(&mut self, kind: &str) -> Vec<Value> {
        self.catch_up();
        self.others.iter().filter(|event| event["type"] == kind).cloned().collect()
    }

    pub(crate) fn deliveries(&self) -> impl Iterator<Item = Value> + use<> {
        let lines = BufReader::new(File::open(&self.log).unwrap()).split(b'\n');
        let events = lines.filter_map(|line| serde_json::from_slice::<Value>(&line.unwrap()).ok());
        events.filter(|event| event["type"] == "deliver")
    }

    /// The text of each message delivered from `sender`.
    pub(crate) fn texts_from(&self, sender: &str) -> Vec<String> {
        let sent = self.deliveries().filter(|delivery| delivery["from"] == sender);
        sent.map(|delivery| delivery["data"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub(crate) fn await_event(&mut self, kind: &str) -> Value {
        wait_for(format!("{} to print `{kind}`", self.name), || self.events(kind).pop())
    }

    #[track_caller]
    pub(crate) fn await_deliveries(&mut self, count: usize) {
        wait_until(format!("{} to deliver {count}", self.name), || self.delivered() >= count);
    }

    /// Waits until the latest view has just these members, each named by one letter.
    #[track_caller]
    pub(crate) fn await_view(&mut self, members: &str) {
        wait_until(format!("{} to be in a view of {members}", self.name), || {
            let Some(view) = self.events("view").pop() else { return false };
            let names = view["members"].as_array().unwrap();
            names.len() == members.len()
                && names.iter().all(|n| members.contains(n.as_str().unwrap()))
        });
    }

    pub(crate) fn errors(&self) -> String {
        fs::read_to_string(&self.errors).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn await_complaint(&self, text: &str) {
        wait_until(format!("{} to log `{text}`", self.name), || self.errors().contains(text));
    }

    pub(crate) fn status(&self) -> Value {
        let (status, output) = run(&format!("status --json {}", self.address));
        assert_eq!(status, 0, "{output}");
        serde_json::from_str(&output).unwrap()
    }

    pub(crate) fn peak_memory_mib(&self) -> u64 {
        resident_kib(self.child.id(), "VmHWM").unwrap() / 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let delivered = self.delivered();
            eprintln!("--- {}, after {delivered} deliveries:\n{}", self.name, self.errors());
        }
    }
}

/// Freezes them all first, so that the group cannot exclude one with the other's help.
pub(crate) fn kill_together(members: &mut [Process]) {
    members.iter().for_each(|member| member.signal(Signal::STOP));
    members.iter_mut().for_each(Process::kill);
}
