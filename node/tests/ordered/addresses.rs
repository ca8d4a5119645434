//! Names that resolve late, to several addresses, or no longer.

use crate::support::{Group, expect, free_address, wait_until};

#[test]
fn status_names_the_addresses_that_keep_a_joiner_out() {
    let (group, own, closed) = (Group::new("", ""), free_address(), free_address());
    let a = group.spawn("a", own, &format!("--join {own} --join {closed}"), |_| {});
    a.await_complaint("started at");
    wait_until("both to be dialled", || a.status()["warnings"][1].is_string());
    expect(&format!("status {own}"), 0, &format!("{own}: the address leads back to this member"));
    expect(&format!("status {own}"), 0, &format!("{closed}: Connection refused"));
}

/// Each member has a mount namespace, in which the test's file is the only source of names.
mod namespaces {
    use std::{
        fs,
        net::{IpAddr, SocketAddr, TcpStream},
    };

    use socket2::{Domain, Socket, Type};

    use crate::support::{Group, HIDDEN, exchange, expect, free_address, free_wildcard};

    fn with_own_names(mut group: Group) -> Group {
        let script = r#"set -e; here=$(dirname "$0")
            mount --bind "$here/hosts" /etc/hosts
            mount --bind "$here/nsswitch.conf" /etc/nsswitch.conf
            RESOLV_MULTI=on exec "$@""#;
        fs::write(group.path("enter"), script).unwrap();
        fs::write(group.path("nsswitch.conf"), "hosts: files\n").unwrap();
        group.launcher = "unshare --mount sh {dir}/enter".into();
        name_service(&group, &[]);
        group
    }

    fn name_service(group: &Group, addresses: &[SocketAddr]) {
        let lines = addresses.iter().map(|address| format!("{} service\n", address.ip()));
        fs::write(group.path("hosts"), lines.collect::<String>()).unwrap();
    }

    /// Free addresses with one port, in an order that the C library's sorting keeps.
    fn hosts(count: u8) -> Vec<SocketAddr> {
        let base = free_address();
        let IpAddr::V4(ip) = base.ip() else { unreachable!() };
        let [_, _, middle, low] = ip.octets();
        (0..count).map(|host| ([127, 128 + host, middle, low], base.port()).into()).collect()
    }

    #[test]
    #[ignore = "needs root"]
    fn a_joiner_whose_name_leads_first_to_itself_and_to_another_joiner_joins() {
        let (group, hosts) = (with_own_names(Group::new("", "")), hosts(3));
        name_service(&group, &hosts);
        let join = format!("--join service:{}", hosts[0].port());
        let mut b = group.spawn("b", hosts[0], &join, |_| {});
        let mut c = group.spawn("c", hosts[1], &join, |_| {});
        let mut a = group.spawn("a", hosts[2], "", |_| {});
        exchange(&mut [&mut a, &mut b, &mut c]);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_link_comes_back_while_its_name_no_longer_resolves() {
        let group = with_own_names(Group::new("ab", "").proxied());
        let network = group.network.as_ref().unwrap();
        let route = network.route("b", "a").unwrap();
        name_service(&group, &[route]);
        let mut a = group.spawn("a", group.addresses["a"], HIDDEN, |_| {});
        let mut b = group.outsider("b", &format!("{HIDDEN} --join service:{}", route.port()));
        exchange(&mut [&mut a, &mut b]);
        name_service(&group, &[]);
        network.forget_connections();
        exchange(&mut [&mut a, &mut b]);
    }

    /// A listener whose queue is full, so that the system drops further attempts.
    fn black_hole(address: SocketAddr) -> (Socket, TcpStream) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&address.into()).and_then(|()| socket.listen(0)).unwrap();
        (socket, TcpStream::connect(address).unwrap())
    }

    /// One after the other, at two seconds each, they would outlast the test's patience.
    #[test]
    #[ignore = "needs root"]
    fn fifty_addresses_that_drop_packets_do_not_hide_the_one_behind_them() {
        let (group, hosts) = (with_own_names(Group::new("", "")), hosts(51));
        let _holes: Vec<_> = hosts[..50].iter().copied().map(black_hole).collect();
        name_service(&group, &hosts);
        let mut a = group.spawn("a", hosts[50], "", |_| {});
        let mut b = group.outsider("b", &format!("--join service:{}", hosts[0].port()));
        exchange(&mut [&mut a, &mut b]);
    }

    #[test]
    #[ignore = "needs root"]
    fn joiners_on_a_wildcard_find_each_other_though_the_name_resolves_late() {
        for order in ["sequencer", "consensus"] {
            let group = with_own_names(Group::new("a", &format!("--order {order}")));
            let [mut a] = group.form();
            let flags = format!("--order {order} --insecure --join service:{}", a.address.port());
            let [mut b, mut c] = ["b", "c"].map(|name| {
                let (wildcard, loopback) = free_wildcard();
                let joiner = group.spawn(name, wildcard, &flags, |_| {});
                joiner.await_complaint("cannot link with service");
                expect(&format!("status {loopback}"), 0, "lookup");
                joiner
            });
            name_service(&group, &[a.address]);
            exchange(&mut [&mut a, &mut b, &mut c]);
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn the_ipv6_wildcard_takes_ipv4_whatever_the_systems_default() {
        let mut group = Group::new("", "");
        let script =
            r#"set -e; ip link set lo up; echo 1 > /proc/sys/net/ipv6/bindv6only; exec "$@""#;
        fs::write(group.path("enter"), script).unwrap();
        group.launcher = "unshare --net sh {dir}/enter".into();
        let mut a = group.spawn("a", "[::]:7001".parse().unwrap(), "--insecure", |_| {});
        a.await_complaint("started at");
        group.launcher = format!("nsenter --net --target {}", a.child.id());
        exchange(&mut [&mut a, &mut group.outsider("b", "--join 127.0.0.1:7001")]);
    }
}
