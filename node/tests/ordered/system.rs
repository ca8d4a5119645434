//! What the operating system does to a member: signals, permissions, descriptors and slow disks.

use std::{
    fs::{self, Permissions},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use rustix::process::{Pid, Resource, Rlimit, geteuid, prlimit};

use crate::support::{
    BINARY, Group, PATIENCE, Process, Signal, free_address, wait_for, wait_until,
};

/// The arguments of each kind of member that has a data directory, an input that it answers, and
/// the type of its answer.
const DURABLE: [(&str, &str, &str); 2] =
    [("node --order consensus", "", "view"), ("gossip", "get key\n", "value")];

fn start(group: &Group, words: &str) -> Process {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    Process::spawn("a", free_address(), &group.next_log("a"), command, |_| {})
}

/// Runs a lone member on `dir` until it answers, and stops it.
fn run_on(group: &Group, launcher: &str, (kind, input, answer): (&str, &str, &str), dir: &Path) {
    let flags = format!("--name a --listen 127.0.0.1:0 --data-dir {}", dir.display());
    let mut member = start(group, &format!("{launcher} {BINARY} {kind} {flags}"));
    member.tell(input);
    wait_until("an answer", || {
        assert_eq!(member.child.try_wait().unwrap(), None);
        !member.events(answer).is_empty()
    });
    member.signal(Signal::TERM);
    assert_eq!(member.exit(), Some(0));
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn scrape(address: SocketAddr) -> String {
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

#[test]
fn idle_connections_for_metrics_harm_neither_the_member_nor_its_log() {
    let (group, metrics) = (Group::new("a", ""), free_address());
    let mut a = group.start_with("a", &format!("--metrics {metrics}"), |_| {});
    a.await_event("view");
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Some(Pid::from_child(&a.child)), Resource::Nofile, limit).unwrap();
    let _idle = Vec::from_iter((0..100).map(|_| TcpStream::connect(metrics).unwrap()));
    assert!(scrape(metrics).contains("ordercast_members"));
    group.join("b", &a).await_view("ab");
    let log = a.errors();
    assert!(log.matches("for metrics").count() == 1 && log.lines().count() < 30, "{log}");
}

#[test]
fn metrics_beyond_loopback_and_a_key_file_that_others_can_read_are_warned_of() {
    let group = Group::new("a", "--key-file {dir}/key");
    ordercast::Keyring::create(group.path("key")).unwrap();
    for (mode, metrics, warnings) in
        [(0o600, "127.0.0.1:0", [false; 2]), (0o644, "0.0.0.0:0", [true; 2])]
    {
        set_mode(group.path("key"), mode);
        let mut a = group.start_with("a", &format!("--metrics {metrics}"), |_| {});
        a.await_event("view");
        let texts = ["key does not protect --metrics", "other users can read the key file"];
        assert_eq!(texts.map(|text| a.errors().contains(text)), warnings);
    }
}

#[test]
fn sighup_without_a_key_is_ignored() {
    for (kind, input, answer) in DURABLE {
        let group = Group::new("a", "");
        let mut a = start(&group, &format!("{BINARY} {kind} --name a --listen 127.0.0.1:0"));
        a.tell(input);
        a.await_event(answer);
        a.signal(Signal::HUP);
        a.await_complaint("ignoring SIGHUP");
        a.signal(Signal::TERM);
        assert_eq!(a.exit(), Some(0));
    }
}

#[test]
fn only_its_owner_can_read_a_data_directory() {
    for kind in DURABLE {
        let group = Group::new("a", "");
        let dir = group.path("parent/data");
        let files = || fs::read_dir(&dir).unwrap().map(|file| file.unwrap().path());
        run_on(&group, "", kind, &dir);
        let modes = || std::collections::BTreeSet::from_iter(files().map(mode));
        assert_eq!((mode(&dir), modes()), (0o700, [0o600].into()));

        // As version 0.1.0 left them.
        files().for_each(|file| set_mode(file, 0o644));
        run_on(&group, "", kind, &dir);
        assert_eq!(modes(), [0o600].into());
    }
}

/// To its owner, mode 0111 is what 0711 is to others. Root obeys it only without its privileges.
#[test]
fn a_data_directory_works_in_a_parent_that_cannot_be_listed() {
    let privileges = "-dac_override,-dac_read_search";
    let launcher = match geteuid().is_root() {
        true => format!("setpriv --inh-caps={privileges} --bounding-set={privileges}"),
        false => String::new(),
    };
    for kind in DURABLE {
        let group = Group::new("a", "");
        let parent = group.path("parent");
        fs::create_dir_all(parent.join("data")).unwrap();
        set_mode(&parent, 0o111);
        assert_eq!(start(&group, &format!("{launcher} ls {}", parent.display())).exit(), Some(2));
        run_on(&group, &launcher, kind, &parent.join("data"));
        set_mode(&parent, 0o700);
    }
}

#[test]
fn a_directory_that_is_refused_is_untouched() {
    for (own, other) in [(DURABLE[0], DURABLE[1].0), (DURABLE[1], DURABLE[0].0)] {
        let group = Group::new("a", "");
        let dir = group.path("data");
        run_on(&group, "", own, &dir);
        let refuse = |kind: &str, name: &str, reason: &str| {
            let contents = || {
                let files = fs::read_dir(&dir).unwrap().map(Result::unwrap).map(|file| {
                    let modified = file.metadata().unwrap().modified().unwrap();
                    (file.file_name(), modified, fs::read(file.path()).unwrap())
                });
                std::collections::BTreeSet::from_iter(files)
            };
            let before = contents();
            let flags = format!("--name {name} --listen 127.0.0.1:0 --data-dir {}", dir.display());
            let mut refused = start(&group, &format!("{BINARY} {kind} {flags}"));
            assert_eq!(refused.exit(), Some(1), "{reason}");
            assert!(refused.errors().contains(reason), "{reason}");
            assert!(contents() == before, "`{kind}` changed what it refused with `{reason}`");
        };
        refuse(own.0, "b", "another member, a");
        refuse(other, "a", "another member, which runs");

        let database = if own.0 == "gossip" { "gossip.redb" } else { "manifest" };
        let mut bytes = fs::read(dir.join(database)).unwrap();
        let (harmed, reason) = match own.0 {
            "gossip" => ([64, 192], "file format 4, which is newer"),
            _ => ([0, 1], "manifest is not valid"),
        };
        harmed.into_iter().for_each(|at| bytes[at] = 4);
        fs::write(dir.join(database), bytes).unwrap();
        refuse(own.0, "a", reason);
        fs::remove_file(dir.join(database)).unwrap();
        refuse(own.0, "a", &format!("{database} is missing"));
    }
}

/// A library to preload, whose syncs do not return while the file `$STALL_WHILE` exists.
const STALLING_DISK: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    static int is_stalled(void) { return access(getenv("STALL_WHILE"), F_OK) == 0; }

    int fsync(int file) {
        if (is_stalled()) fputs("the disk stalls\n", stderr);
        while (is_stalled()) usleep(10000);
        return syscall(SYS_fsync, file);
    }

    int fdatasync(int file) { return fsync(file); }
"#;

#[test]
fn sigterm_ends_a_member_whose_disk_never_answers() {
    let group = Group::new("a", "");
    let [source, library, stall] = ["disk.c", "disk.so", "stall"].map(|file| group.path(file));
    fs::write(&source, STALLING_DISK).unwrap();
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(built.unwrap().success());
    let launcher = format!("env LD_PRELOAD={} STALL_WHILE={}", library.display(), stall.display());
    // Gossip fails, since an update that it has accepted may be lost.
    for (kind, write, status) in [(DURABLE[0], "line\n", 0), (DURABLE[1], "add key 1\n", 1)] {
        let dir = tempfile::tempdir().unwrap();
        let flags = format!("--name a --listen 127.0.0.1:0 --data-dir {}", dir.path().display());
        let words = format!("{launcher} {BINARY} {} {flags}", kind.0);
        let mut running = start(&group, &words);
        running.tell(kind.1);
        running.await_event(kind.2);
        fs::write(&stall, "").unwrap();
        running.tell(write);
        running.await_complaint("the disk stalls");
        running.signal(Signal::TERM);
        assert_eq!(running.exit(), Some(status), "{}", kind.0);

        let mut starting = start(&group, &words);
        starting.await_complaint("the disk stalls");
        starting.signal(Signal::TERM);
        assert_eq!(starting.exit(), Some(0), "{}", kind.0);
        fs::remove_file(&stall).unwrap();
        run_on(&group, "", kind, dir.path());
    }
}

#[test]
fn an_interrupted_demo_or_bench_fails() {
    for (words, signal, status) in [
        ("demo", Signal::INT, 130),
        ("bench --seconds 600", Signal::TERM, 143),
        ("bench --failover --trials 1000", Signal::INT, 130),
    ] {
        let group = Group::new("a", "");
        let mut parent = wait_for("a run that is caught before its end", || {
            let mut parent = start(&group, &format!("{BINARY} {words}"));
            let children = format!("/proc/{0}/task/{0}/children", parent.child.id());
            let has_members = || !fs::read_to_string(&children).unwrap().is_empty();
            let mut has_ended = false;
            wait_until("a member", || {
                has_ended = parent.child.try_wait().unwrap().is_some();
                has_ended || has_members()
            });
            (!has_ended).then_some(parent)
        });
        parent.signal(signal);
        assert_eq!(parent.exit(), Some(status), "{words}");
    }
}
