//! Members that are all started alike, and `ordercast init`.

use std::{net::SocketAddr, sync::Mutex, thread};

use ordercast::{Address, Config, InitError, gossip};

use crate::{
    library::soon,
    support::{Group, ORDERS, Process, exchange, expect, free_address, run, wait_until},
};

const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";

/// Starts `name`, to join through the members whose letters are in `listed`.
fn start(group: &Group, name: &str, listed: &str) -> Process {
    let joins = listed.chars().map(|it| format!(" --join {}", group.addresses[&it.to_string()]));
    let flags = group.flags.clone() + &String::from_iter(joins);
    let member = group.spawn(name, group.addresses[name], &flags, |_| {});
    wait_until(format!("{name} to listen"), || run(&format!("status {}", member.address)).0 == 0);
    member
}

#[track_caller]
fn init(member: &Process, flags: &str, status: i32, text: &str) {
    expect(&format!("init {} {flags}", member.address), status, text);
}

#[test]
fn a_group_of_each_order_is_founded_once_and_only_when_every_address_has_answered() {
    for order in ORDERS {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut b] = ["a", "b"].map(|name| start(&group, name, "abc"));
        expect(&format!("status {}", a.address), 0, "run `ordercast init` once");
        init(&a, "", 1, &format!("{} has not answered", group.addresses["c"]));
        let mut c = start(&group, "c", "abc");
        init(&a, "--expect 6", 1, "a majority of 6 members is 4");
        assert!(a.events("view").is_empty());
        init(&b, "--expect 3", 0, "founded a group");
        [&a, &b].into_iter().for_each(|member| init(member, "", 1, "knows a group already"));
        exchange(&mut [&mut a, &mut b, &mut c]);
        Group::check("", [&a, &b, &c]);
    }
}

#[test]
fn init_at_every_member_at_once_founds_one_group() {
    let group = Group::new("abc", DURABLE);
    let mut members = ["a", "b", "c"].map(|name| start(&group, name, "abc"));
    let commands = members.each_ref().map(|member| format!("init {} --expect 3", member.address));
    let mut outcomes =
        commands.map(|words| thread::spawn(move || run(&words))).map(|it| it.join().unwrap());
    outcomes.sort();
    assert_eq!(outcomes.each_ref().map(|it| it.0), [0, 1, 1], "{outcomes:?}");
    assert!(outcomes[1].1.contains("the member founds no group: "), "{outcomes:?}");
    exchange(&mut members.each_mut());
}

#[test]
fn across_a_partition_a_stored_pledge_keeps_a_second_majority_from_founding() {
    // Each side's list shows only that side, and c is on both.
    let group = Group::new("abcde", DURABLE);
    let [a, b] = ["a", "b"].map(|name| start(&group, name, "abc"));
    let [d, _e] = ["d", "e"].map(|name| start(&group, name, "de"));
    init(&d, "--expect 5", 1, "lead only to d, e");
    // With another limit it can pledge, and is kept from joining.
    let flags = format!("{DURABLE} --max-message-bytes 9 --join {}", group.addresses["c"]);
    let c = group.spawn("c", group.addresses["c"], &flags, |_| {});
    wait_until("a to found", || run(&format!("init {} --expect 5", a.address)).0 == 0);
    drop((a, b, c));
    let c = start(&group, "c", "cde");
    init(&c, "--expect 5", 1, "an earlier `init` at a has the pledge of c");
}

#[test]
fn a_member_that_may_not_found_says_why() {
    let group = Group::new("ab", "--order consensus");
    let founder = group.start("a");
    for (flags, cause) in [
        ("--no-found", "founding is forbidden"),
        ("--observer", "it is an observer"),
        ("", "a is a founder, and will found a group by itself"),
    ] {
        let member =
            group.outsider("x", &format!("--order consensus --join {} {flags}", founder.address));
        wait_until(cause, || run(&format!("init {}", member.address)).1.contains(cause));
    }
    init(&founder, "", 1, "(--join)");
}

#[test]
fn a_dead_voter_is_swapped_for_an_observer() {
    let group =
        Group::new("abc", &format!("{DURABLE} --failure-timeout-ms 1000 --heal-after-ms 1000"));
    let [mut a, mut b, c] = group.form();
    let mut x = group.outsider("x", &format!("{} --observer --join {}", group.flags, a.address));
    x.await_event("ready");
    drop(c);
    a.await_view("abx");
    exchange(&mut [&mut a, &mut b, &mut x]);
    let line = format!("node --name z --listen {} --heal-after-ms", free_address());
    expect(&format!("{line} 5000"), 2, "only consensus heals");
    expect(&format!("{line} 5 --order consensus"), 2, "before the failure timeout");
}

#[tokio::test]
async fn the_library_takes_addresses_from_any_source_and_founds_none_while_that_fails() {
    static LISTED: Mutex<Option<Vec<Address>>> = Mutex::new(None);
    let source =
        || async { LISTED.lock().unwrap().clone().ok_or(std::io::Error::other("it is down")) };
    let start = |name| Config::new(name, "127.0.0.1:0").discover(source).start::<()>();
    let ((a, _a), (b, _b)) = (start("a").await.unwrap(), start("b").await.unwrap());
    assert!(
        matches!(a.init(None).await, Err(InitError::Refused(cause)) if cause.contains("it is down"))
    );
    assert!(b.readiness().await.unwrap_err().reason.contains("it is down"));

    *LISTED.lock().unwrap() = Some([&a, &b].map(|it| it.local_addr().into()).into());
    a.init(Some(2)).await.unwrap();
    assert!(matches!(b.init(None).await, Err(InitError::Founded(_))));
    let drain = |mut events: ordercast::Receiver<()>| async move {
        while let Ok(Some(_)) = events.recv().await {}
    };
    _ = [_a, _b].map(|events| tokio::spawn(drain(events)));
    soon(b.ready()).await.unwrap();
    assert_eq!(b.readiness().await, Ok(()));
}

#[tokio::test]
async fn a_gossip_cluster_is_a_source_of_addresses() {
    let addresses: [SocketAddr; 2] = [(); 2].map(|()| free_address());
    let mut members = Vec::new();
    for (name, address) in ["a", "b"].into_iter().zip(addresses) {
        let config = gossip::Config::new(name, address).seed(addresses[0]);
        let (node, news) = config.start::<gossip::NoState>().await.unwrap();
        let config = Config::new(name, address).discover(node.discovery(None));
        let (sender, mut events) = config.start::<()>().await.unwrap();
        tokio::spawn(async move { while let Ok(Some(_)) = events.recv().await {} });
        members.push((sender, news));
    }
    members[0].0.init(None).await.unwrap();
    soon(members[1].0.ready()).await.unwrap();
    assert_eq!(members[1].0.status().await.unwrap().view.unwrap().members.len(), 2);
}
