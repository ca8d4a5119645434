//! Those without the key neither join, read nor inject, and cannot stop the rest.

use std::net::{SocketAddr, UdpSocket};

use ordercast::Keyring;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::{
    cluster::{Cluster, Gossiping, dropped},
    support::{free_address, wait_until},
};

fn key_flag(cluster: &Cluster, file: &str) -> String {
    Keyring::create(cluster.path(file)).unwrap();
    format!("--key-file {}", cluster.path(file))
}

#[test]
fn a_wrong_key_no_key_and_another_group_are_refused_with_the_reason_on_both_sides() {
    let (cluster, metrics) = (Cluster::new(), free_address());
    let key = key_flag(&cluster, "key");
    let mut a = cluster.start("a", &format!("{key} --metrics {metrics}"));
    let mut b = cluster.start("b", &key);
    for (flags, reason, cause) in [
        (key_flag(&cluster, "wrong"), "different group keys", "key"),
        (String::new(), "the sender has no group key", "key"),
        (format!("{key} --group other"), "different group names", "group"),
    ] {
        let before = dropped(metrics, cause);
        let mut stranger = cluster.start("stranger", &flags);
        stranger.tell("add hits 100\n");
        stranger.await_complaint(reason);
        a.await_complaint(reason);
        assert!(dropped(metrics, cause) > before);
        b.tell(format!("publish {reason}\n"));
        a.await_message(reason);
        assert!(stranger.events("member").is_empty() && stranger.events("message").is_empty());
    }
    assert_eq!(a.get("hits"), 0);
    assert!(a.events("member").iter().all(|event| event["name"] == "b"));
}

/// The address at which a process claims to be, so that all its traffic can be seen.
struct Proxy {
    socket: UdpSocket,
    real: SocketAddr,
}

impl Proxy {
    fn new() -> Self {
        let socket = UdpSocket::bind(free_address()).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self { socket, real: free_address() }
    }

    fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// Passes on what has arrived, as coming from `sender`, and returns it.
    fn forward(&self, sender: &Self) -> Vec<Vec<u8>> {
        let mut buffer = [0; 2000];
        let next = || {
            let length = self.socket.recv(&mut buffer).ok()?;
            assert!(length <= 1200, "the header and the seal count towards the packet limit");
            sender.socket.send_to(&buffer[..length], self.real).unwrap();
            Some(buffer[..length].to_vec())
        };
        std::iter::from_fn(next).collect()
    }
}

#[test]
fn with_a_key_a_capture_shows_no_payload_and_replaying_it_changes_nothing() {
    for keyed in [false, true] {
        let (mut cluster, to_a, to_b) = (Cluster::new(), Proxy::new(), Proxy::new());
        let key = if keyed { key_flag(&cluster, "key") } else { String::new() };
        cluster.seed = to_a.address();
        let start = |name, proxy: &Proxy, flags: &str| {
            let flags = format!("{key} {flags} --advertise {}", proxy.address());
            cluster.start_at(name, proxy.real, &flags, |_| {})
        };
        let (mut a, mut b, mut captured) =
            (start("a", &to_a, ""), start("b", &to_b, ""), Vec::new());
        a.tell(format!("publish {}\n", "secret".repeat(500)));
        wait_until("the message to pass the proxy", || {
            to_a.forward(&to_b);
            captured.extend(to_b.forward(&to_a));
            !b.events("message").is_empty()
        });
        let legible = |datagram: &Vec<u8>| datagram.windows(6).any(|text| text == b"secret");
        assert_eq!(captured.iter().any(legible), !keyed);

        // A process that has restarted remembers nothing, so only the key can protect it.
        a.kill();
        b.kill();
        let metrics = free_address();
        let mut b = start("b", &to_b, &format!("--metrics {metrics}"));
        b.get("ready");
        captured.iter().for_each(|datagram| _ = to_a.socket.send_to(datagram, b.address).unwrap());
        if keyed {
            wait_until("replays to be counted", || dropped(metrics, "replay") >= 3);
            assert_eq!(b.ask("members", "members")["members"].as_array().unwrap().len(), 1);
            assert!(b.events("message").is_empty());
        } else {
            b.await_event("message");
        }
    }
}

#[test]
fn a_node_in_256_mib_takes_a_million_garbage_datagrams_and_keeps_delivering() {
    let (cluster, metrics) = (Cluster::new(), free_address());
    let key = key_flag(&cluster, "key");
    let mut a = cluster.start("a", &format!("{key} --metrics {metrics}"));
    let cap = Rlimit { current: Some(256 << 20), maximum: Some(256 << 20) };
    prlimit(Some(Pid::from_child(&a.child)), Resource::Data, cap).unwrap();
    let mut b = cluster.start("b", &key);
    a.await_member("b", "alive");

    let socket = UdpSocket::bind(free_address()).unwrap();
    let header = b"og\x01\x01\x07default";
    let taken = || ["garbage", "version", "group", "key"].map(|cause| dropped(metrics, cause));
    let mut noise = 1u64;
    for batch in 0.. {
        assert!(batch < 1000, "the node takes too few: {:?}", taken());
        // Each has more or less of a true header, so that the garbage reaches every check.
        for _ in 0..20_000 {
            noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (kept, repeats) = ((noise >> 40) as usize % 13, (noise >> 50) as usize % 16);
            let datagram = [&header[..kept], &noise.to_be_bytes().repeat(repeats)].concat();
            socket.send_to(&datagram, a.address).unwrap();
        }
        b.tell(format!("publish {batch}\n"));
        if taken().iter().sum::<u64>() >= 1_000_000 {
            (0..=batch).for_each(|batch| a.await_message(&batch.to_string()));
            break;
        }
    }
    println!("dropped {:?}, with a peak of {} MiB", taken(), a.peak_memory_mib());
    assert!(taken().iter().all(|&count| count > 0) && a.peak_memory_mib() < 64);
    assert!(a.errors().lines().count() < 20, "{}", a.errors());
}
