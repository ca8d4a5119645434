//! A test that plays an orchestrator: one command line, one name, and hosts that come and go.
//!
//! Each member has a host's name and a table of hosts of its own, in namespaces that `unshare` makes. As
//! root: `cargo test --workspace --test ordered -- --ignored orchestrator::`.

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use crate::support::{
    Group, Process, binary, expect,
    http::{await_ready, get, is_ready, post, request},
    run, wait_for, wait_until,
};

const PORT: u16 = 7001;
const HTTP_PORT: u16 = 8080;
const LINE: &str = "node --order consensus --join members.test:7001 --data-dir data";
const CONTAINER: &str = r#"mount --bind "$0" /etc/hosts && echo "$1" > /proc/sys/kernel/hostname && shift && exec "$@""#;

struct Cluster<'a> {
    files: Group,
    members: BTreeMap<usize, Process>,
    /// The clients' list of the members' HTTP addresses.
    balancer: &'a Mutex<Vec<SocketAddr>>,
    addresses: u8,
    stopped: Vec<Process>,
}

/// An address on loopback that no other test process has.
fn host(number: u8) -> Ipv4Addr {
    let [_, _, middle, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, 128 + number, middle, low)
}

fn http(member: &Process) -> SocketAddr {
    SocketAddr::new(member.address.ip(), HTTP_PORT)
}

impl Cluster<'_> {
    /// Starts a member at `address`, or else at a new one. Its record appears only with `publish`.
    fn start(&mut self, number: usize, address: Option<SocketAddr>) {
        let name = format!("m{number}");
        self.addresses += 1;
        let address = address.unwrap_or((host(self.addresses), PORT).into());
        let (home, mut command) = (self.files.path(&name), Command::new("unshare"));
        fs::create_dir_all(&home).unwrap();
        command.args(["--mount", "--uts", "sh", "-c", CONTAINER]).arg(self.files.path("hosts"));
        command
            .args([&name, &binary()])
            .args(LINE.split(' '))
            .current_dir(home)
            .env("RESOLV_MULTI", "on");
        command.env("ORDERCAST_LISTEN", address.to_string());
        command.env("ORDERCAST_HTTP", format!("{}:{HTTP_PORT}", address.ip()));
        let member = Process::spawn(&name, address, &self.files.next_log(&name), command, |_| {});
        wait_until("its port", || request(http(&member), "GET /ready", &[], b"").is_ok());
        self.members.insert(number, member);
    }

    /// Without members the name has a stale record, so that no query leaves the machine.
    fn publish(&self, numbers: impl IntoIterator<Item = usize>) {
        let listed: Vec<_> = numbers.into_iter().map(|number| &self.members[&number]).collect();
        let hosts = listed.iter().map(|it| it.address.ip().to_string());
        let hosts = hosts.chain(listed.is_empty().then(|| host(0).to_string()));
        let text = String::from_iter(hosts.map(|host| format!("{host:<15} members.test\n")));
        // The members see this very file, so it is overwritten in one step and never truncated.
        let file = fs::OpenOptions::new()
            .create(true)
            .write(true)
            .truncate(false)
            .open(self.files.path("hosts"));
        std::io::Write::write_all(&mut file.unwrap(), format!("{text:\n<512}").as_bytes()).unwrap();
        *self.balancer.lock().unwrap() = listed.into_iter().map(http).collect();
    }

    fn publish_all(&self) {
        self.publish(self.members.keys().copied());
    }

    fn stop(&mut self, number: usize) -> SocketAddr {
        let mut member = self.members.remove(&number).unwrap();
        member.stop();
        self.stopped.push(member);
        self.stopped.last().unwrap().address
    }

    /// Waits until all are ready, and are the voters of one view.
    #[track_caller]
    fn settle(&self) {
        let names = Vec::from_iter(self.members.values().map(|it| it.name.clone()));
        for member in self.members.values() {
            await_ready(http(member));
            wait_until(format!("{} to have a view of {names:?}", member.name), || {
                let status = get(http(member), "/status", &[]).json();
                let mut voters: Vec<String> =
                    serde_json::from_value(status["members"].clone()).unwrap();
                voters.sort();
                voters == names
            });
        }
    }
}

/// Posts numbered messages, each at one member after another until it is acknowledged. Every third is
/// then posted once more. Gives their positions.
fn client(
    name: &str,
    balancer: &Mutex<Vec<SocketAddr>>,
    is_over: &AtomicBool,
) -> BTreeMap<u64, String> {
    let (mut acknowledged, mut turn) = (BTreeMap::new(), 0);
    for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
        let text = format!("{name} {number}");
        let mut deliver = || {
            wait_for(format!("`{text}` to be acknowledged"), || {
                turn += 1;
                let members = balancer.lock().unwrap().clone();
                post(*members.get(turn % members.len().max(1))?, Some(&text), &text).ok()?.json()["position"].as_u64()
            })
        };
        let position = deliver();
        assert!(number % 3 > 0 || deliver() == position, "`{text}` has two positions");
        assert_eq!(acknowledged.insert(position, text), None);
        thread::sleep(Duration::from_millis(5));
    }
    acknowledged
}

struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn operate(cluster: &mut Cluster<'_>) {
    for number in 0..5 {
        let address = cluster.stop(number);
        if number == 3 {
            fs::remove_dir_all(cluster.files.path("m3")).unwrap();
        }
        cluster.start(number, (number != 1).then_some(address));
        // Only readiness holds the next restart back, and the new address has no record yet.
        await_ready(http(&cluster.members[&number]));
        cluster.publish_all();
    }
    cluster.settle();
    for number in 5..7 {
        cluster.start(number, None);
        cluster.publish_all();
        cluster.settle();
    }
    for number in (3..7).rev() {
        cluster.stop(number);
        cluster.publish_all();
        expect(&format!("remove m{number} --via {}", cluster.members[&0].address), 0, "removed");
        cluster.settle();
    }
    (0..3).for_each(|number| _ = cluster.stop(number));
    cluster.publish([]);
    [2, 0, 1].into_iter().for_each(|number| cluster.start(number, None));
    assert!(!cluster.members.values().any(|member| is_ready(http(member))));
    cluster.publish_all();
    cluster.settle();
}

#[test]
#[ignore = "needs root"]
fn one_group_lives_through_all_that_an_orchestrator_does_and_no_post_is_lost_or_repeated() {
    let (balancer, is_over, files) = (Mutex::default(), AtomicBool::new(false), Group::new("", ""));
    let (members, stopped) = Default::default();
    let mut cluster = Cluster { files, members, balancer: &balancer, addresses: 0, stopped };
    cluster.publish([]);
    [3, 0, 4, 2, 1].into_iter().for_each(|number| cluster.start(number, None));
    let init = format!("init {} --expect 5", cluster.members[&2].address);
    expect(&init, 1, "has not answered");
    cluster.publish([0, 2]);
    expect(&init, 1, "lead only to m0, m2");
    cluster.publish([0, 2, 4]);
    expect(&init, 0, "founded");
    cluster.publish_all();
    cluster.settle();

    let acknowledged: BTreeMap<_, _> = thread::scope(|scope| {
        let clients = ["x", "y", "z"].map(|name| scope.spawn(|| client(name, &balancer, &is_over)));
        let finish = Finish(&is_over);
        operate(&mut cluster);
        drop(finish);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    assert!(
        run(&format!("init {}", cluster.members[&2].address)).1.contains("knows a group already")
    );
    assert!(
        acknowledged.len() > 100 && acknowledged.keys().copied().eq(1..=acknowledged.len() as u64)
    );
    for member in cluster.members.values() {
        let logged = get(http(member), "/events?after=0", &[]).messages();
        assert!(
            logged.take(acknowledged.len()).eq(acknowledged.clone()),
            "{} differs",
            member.name
        );
    }
    let next = post(http(&cluster.members[&0]), None, "the end").unwrap().json();
    assert_eq!(next["position"], acknowledged.len() + 1);
    Group::check("", cluster.stopped.iter().chain(cluster.members.values()));
}
