//! A node that is far behind copies a store in pages, at a pace that the path can bear.

use std::{cell::Cell, ops::Range, rc::Rc, sync::mpsc, time::Duration};

use ordercast_crdt::{HybridTime, LwwRegister, Writer};
use ordercast_gossip::{Config, Direction, Gossip, Packet, Strategy};
use ordercast_protocol::{Protocol, Time};
use ordercast_sim::Network;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::cluster::{Cluster, Counter, config, lan, name, seconds};

const KEYS: u32 = 100_000;
/// Pages carry these keys in about 620 kB, and single repairs in about 3 MB.
const ONE_COPY_BYTES: u64 = 700_000;
/// How a packet starts if its first item is a message of a catch-up.
const FETCH: [u8; 3] = [1, 9, 1];
const PAGE: [u8; 3] = [1, 9, 3];

fn fill(node: &mut Gossip<u32, Counter>, keys: Range<u32>, version: u64) {
    let mut writer = Writer::new(0, 1 << 50);
    for key in keys {
        let value = Counter::new().add(&mut writer, version + u64::from(key % 97)).unwrap();
        node.restore(&format!("key-{key}"), value);
    }
}

/// Node 0 has all the keys, and node 1 has just started.
fn pair(config: Config, network: Network) -> Cluster {
    let mut cluster = Cluster::empty(config, network, 1);
    cluster.start(0, name(0), vec![]);
    cluster.with(0, |node, _| fill(node, 0..KEYS, 2));
    cluster.start(1, name(1), vec![0]);
    cluster
}

fn catch_up(cluster: &mut Cluster, at: u32, limit: Duration) {
    cluster.until(limit, "all keys arrive", |it| it.node(at).stats().keys >= KEYS as usize);
}

fn agree(cluster: &Cluster) -> bool {
    let first = cluster.sim.layers().next().unwrap().1;
    cluster.sim.layers().all(|(_, node)| {
        node.stats().keys == first.stats().keys
            && first.entries().all(|(key, value)| node.get(key) == Some(value))
    })
}

fn sent(cluster: &Cluster, at: u32) -> u64 {
    cluster.node(at).stats().bytes_sent
}

#[test]
fn a_new_node_gets_one_compressed_copy_in_every_direction_and_reports_each_key() {
    for direction in [Direction::Push, Direction::Pull, Direction::PushPull] {
        let mut cluster = pair(config(|it| it.direction = direction), lan(0.0));
        catch_up(&mut cluster, 1, seconds(1));
        cluster.run(seconds(5));
        assert!(agree(&cluster) && sent(&cluster, 0) < ONE_COPY_BYTES, "{direction:?}");
        let reports = cluster.with(1, |node, _| {
            let changed = std::iter::from_fn(|| node.poll_changed()).count();
            [changed, std::iter::from_fn(|| node.poll_unsaved()).count()]
        });
        assert_eq!(reports, [KEYS as usize; 2]);
    }
}

#[test]
fn a_node_whose_values_are_all_stale_catches_up_too() {
    for direction in [Direction::Push, Direction::Pull, Direction::PushPull] {
        let mut cluster = pair(config(|it| it.direction = direction), lan(0.0));
        cluster.with(1, |node, _| fill(node, 0..KEYS, 1));
        cluster.until(seconds(2), "they agree", agree);
        assert!(sent(&cluster, 0) < 2 * ONE_COPY_BYTES, "{direction:?}");
    }
}

#[test]
fn a_node_that_is_a_little_behind_is_sent_only_what_it_lacks() {
    let mut cluster = pair(Config::default(), lan(0.0));
    cluster.with(1, |node, _| fill(node, KEYS / 10..KEYS, 2));
    catch_up(&mut cluster, 1, seconds(10));
    assert!(cluster.node(0).stats().repairs_sent < u64::from(KEYS) / 4);
}

#[test]
fn a_catch_up_keeps_to_the_budget_and_the_fetcher_still_spreads_its_own_writes() {
    let config = config(|it| (it.bytes_per_second, it.strategy) = (50_000, Strategy::AntiEntropy));
    let mut cluster = pair(config, lan(0.0));
    cluster.run(seconds(2));
    cluster.count(1, "own", 1);
    cluster.run(seconds(3));
    assert!(cluster.all_read("own", 1));
    assert!((200_000..=260_000).contains(&sent(&cluster, 0)), "{} bytes", sent(&cluster, 0));
    catch_up(&mut cluster, 1, seconds(12));
}

#[test]
fn a_slow_link_is_filled_and_delays_no_probe() {
    for rate in [20_000, 200_000] {
        let mut cluster = pair(Config::default(), lan(0.0));
        cluster.sim.throttle(&0, &1, rate);
        catch_up(&mut cluster, 1, seconds(ONE_COPY_BYTES / u64::from(rate) + 2));
        assert!(cluster.running().all(|log| log.suspicions == 0), "at {rate} bytes a second");
    }
}

#[test]
fn a_link_that_drops_its_excess_at_once_is_not_flooded() {
    let distant = lan(0.0).delay(Duration::from_millis(20)..=Duration::from_millis(22));
    [lan(0.0), distant].into_iter().for_each(is_not_flooded);
}

fn is_not_flooded(network: Network) {
    let (mut cluster, allowance) = (pair(Config::default(), network), Rc::new(Cell::new(0usize)));
    let left = allowance.clone();
    cluster.sim.filter(move |&from, _, packet| {
        from != 0 || left.get().checked_sub(packet.0.len()).map(|it| left.set(it)).is_some()
    });
    // 200 kB a second, with room for ten packets.
    for _ in 0..600 {
        allowance.set((allowance.get() + 2000).min(12_000));
        cluster.run(Duration::from_millis(10));
    }
    assert!(agree(&cluster) && cluster.running().all(|log| log.suspicions == 0));
    assert!(sent(&cluster, 0) < 2 * ONE_COPY_BYTES, "{} bytes", sent(&cluster, 0));
}

#[test]
fn neither_loss_nor_jitter_is_taken_for_a_full_link() {
    let jitter = lan(0.0).delay(Duration::ZERO..=Duration::from_millis(400));
    let distant = lan(0.05).delay(Duration::from_millis(50)..=Duration::from_millis(55));
    for network in [lan(0.2).duplication(0.1), jitter, distant] {
        catch_up(&mut pair(Config::default(), network), 1, seconds(10));
    }
}

#[test]
fn heavy_loss_does_not_leave_a_distant_link_idle() {
    // Anti-entropy alone takes 18 and 48 seconds.
    for (loss, limit) in [(0.2, 14), (0.3, 28)] {
        let distant = lan(loss).delay(Duration::from_millis(100)..=Duration::from_millis(110));
        catch_up(&mut pair(Config::default(), distant), 1, seconds(limit));
    }
}

#[test]
fn another_donor_goes_on_where_a_crashed_one_stopped() {
    let mut cluster = Cluster::formed(2, config(|it| it.bytes_per_second = 200_000), lan(0.0), 1);
    (0..2).for_each(|at| cluster.with(at, |node, _| fill(node, 0..KEYS, 2)));
    cluster.start(2, name(2), vec![0]);
    cluster.until(seconds(5), "most arrive", |it| it.node(2).stats().keys > 60_000);
    let donor = u32::from(sent(&cluster, 1) > sent(&cluster, 0));
    cluster.sim.crash(&donor);
    catch_up(&mut cluster, 2, seconds(12));
    assert!(sent(&cluster, 1 - donor) < ONE_COPY_BYTES, "{} bytes", sent(&cluster, 1 - donor));
}

#[test]
fn anti_entropy_takes_over_if_no_page_ever_arrives() {
    let mut cluster = pair(Config::default(), lan(0.0));
    cluster.sim.filter(|_, _, packet| !packet.0.starts_with(&PAGE));
    catch_up(&mut cluster, 1, seconds(60));
}

type Text = LwwRegister<String, u32>;

fn write(cluster: &mut Cluster<Text>, keys: Range<u32>, micros: u64, length: impl Fn(u32) -> u32) {
    let (writer, time) = (Writer::new(0, 1), HybridTime { micros, counter: 0 });
    let mut rng = ChaCha8Rng::seed_from_u64(micros);
    cluster.with(0, |node, _| {
        for key in keys {
            let text = (0..length(key)).map(|_| rng.random_range(' '..='~')).collect();
            node.restore(&key.to_string(), Text::default().set(&writer, time, text).unwrap());
        }
    });
}

#[test]
fn values_of_every_size_around_a_page_arrive() {
    for packet_bytes in [400, 1200, 60_000] {
        let config = config(|it| it.packet_bytes = packet_bytes);
        let mut cluster = Cluster::fixed(2, config, lan(0.0), 1);
        write(&mut cluster, 0..4000, 1, |key| if key < 1500 { key } else { 1 });
        cluster.until(seconds(10), "all arrive", |it| it.node(1).stats().keys == 4000);
        assert!(cluster.node(0).entries().eq(cluster.node(1).entries()));
    }
}

#[test]
fn a_store_of_large_values_starts_no_catch_up() {
    let mut cluster = Cluster::fixed(2, Config::default(), lan(0.0), 1);
    cluster.sim.filter(|_, _, packet| !packet.0.starts_with(&FETCH) || panic!("it fetches"));
    write(&mut cluster, 0..1100, 1, |_| 1300);
    cluster.until(seconds(5), "all arrive", |it| it.node(1).stats().keys == 1100);
}

#[test]
fn a_large_value_arrives_while_the_rest_of_the_store_keeps_changing() {
    let mut cluster = Cluster::fixed(2, config(|it| it.direction = Direction::Pull), lan(0.0), 1);
    write(&mut cluster, 2000..2001, 1, |_| 5000);
    for second in 1..=5 {
        write(&mut cluster, 0..2000, second, |_| 1);
        cluster.run(seconds(1));
    }
    assert!(cluster.node(1).get("2000").is_some());
}

/// A node with a large store and no peers, which only answers.
fn donor() -> Gossip<u32, Counter> {
    let mut node =
        Gossip::with_peers(Config::default(), name(0), 0, [].into(), 1, Time::ZERO).unwrap();
    fill(&mut node, 0..2000, 1);
    node
}

fn answers(node: &mut Gossip<u32, Counter>, from: u32, packet: &[u8]) -> Vec<Vec<u8>> {
    node.handle_message(Time::ZERO, from, Packet(packet.to_vec().into())).unwrap();
    std::iter::from_fn(|| node.poll_transmit(Time::ZERO)).map(|it| it.message.0.to_vec()).collect()
}

/// Asks for the first page of the whole store.
fn fetch(token: &[u8]) -> Vec<u8> {
    [&FETCH, token, &[0, 0xff, 0xff, 0xff, 0xff, 0x0f, 0]].concat()
}

#[test]
fn a_page_goes_only_to_an_address_that_has_shown_its_own_token() {
    let mut node = donor();
    let [retry] = answers(&mut node, 1, &fetch(&[0; 8])).try_into().unwrap();
    let request = fetch(&retry[3..]);
    assert!(retry.len() < request.len());
    assert_eq!(answers(&mut node, 2, &request).concat().len(), retry.len());
    assert!(answers(&mut node, 1, &request)[0].starts_with(&PAGE));
}

#[test]
fn a_peer_that_does_not_greet_is_answered_as_the_first_release_would() {
    // The opening of an empty node of that release, and the start of a packet of whole values.
    let (opening, repairs) = ([1, 6, 2, 0, 2, 0], [1, 1, 0]);
    let packets = answers(&mut donor(), 1, &opening);
    assert!(packets.len() > 10 && packets.iter().all(|packet| packet.starts_with(&repairs)));
}

#[test]
fn a_packet_with_two_pages_is_refused() {
    let mut node = donor();
    let request = fetch(&answers(&mut node, 1, &fetch(&[0; 8]))[0][3..]);
    let page = answers(&mut node, 1, &request).concat();
    let twice = Packet([&page, &page[1..]].concat().into());
    let error = node.handle_message(Time::ZERO, 1, twice).unwrap_err();
    assert!(error.to_string().contains("two pages"), "{error}");
}

#[test]
fn damaged_messages_of_a_catch_up_never_panic_and_refused_ones_change_nothing() {
    let (sender, packets) = mpsc::channel();
    let mut cluster: Cluster = Cluster::fixed(2, Config::default(), lan(0.0), 1);
    cluster.with(0, |node, _| fill(node, 0..1024, 1));
    cluster.sim.filter(move |&from, _, packet| sender.send((from, packet.0.to_vec())).is_ok());
    cluster.until(seconds(2), "they agree", agree);
    let packets = Vec::from_iter(packets.try_iter().filter(|(_, packet)| packet[1] == FETCH[1]));
    let mut nodes = [0, 1].map(|at| cluster.sim.crash(&at).unwrap());
    let (mut rng, mut now, mut refused) = (ChaCha8Rng::seed_from_u64(1), cluster.sim.now(), 0);
    for _ in 0..5000 {
        let (from, mut bytes) = packets[rng.random_range(0..packets.len())].clone();
        let (index, node) = (rng.random_range(0..bytes.len()), &mut nodes[1 - from as usize]);
        match rng.random_range(0..3) {
            0 => bytes.truncate(index),
            1 => bytes[index] = rng.random(),
            _ => drop(bytes.splice(index..=index, [0xff; 9].into_iter().chain([1]))),
        }
        let before = node.stats();
        if node.handle_message(now, from, Packet(bytes.into())).is_err() {
            assert_eq!(node.stats(), before);
            refused += 1;
        }
        now = now + Duration::from_millis(10);
        node.handle_timeout(now);
        while node.poll_transmit(now).is_some() {}
    }
    assert!((1000..4900).contains(&refused), "{refused} were refused");
}

/// Seeded faults strike while nodes catch up. Returns the number of pages that were sent.
fn storm(seed: u64) -> u64 {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (size, keys) = (rng.random_range(2..5), rng.random_range(1024..3000));
    let config = config(|it| {
        it.direction = [Direction::Push, Direction::Pull, Direction::PushPull][seed as usize % 3];
        it.packet_bytes = rng.random_range(400..1400);
        it.bytes_per_second = rng.random_range(10_000..100_000);
    });
    let mut cluster: Cluster = Cluster::formed(size, config, lan(0.0), seed);
    let (pages, limit) = (Rc::new(Cell::new(0)), cluster.config.packet_bytes);
    let counter = pages.clone();
    cluster.sim.filter(move |_, _, packet| {
        assert!(packet.0.len() <= limit, "seed {seed}: a packet is too large");
        counter.update(|it| it + u64::from(packet.0.starts_with(&PAGE)));
        true
    });
    let storm = lan(rng.random_range(0.0..0.4)).duplication(0.1).batching(Duration::from_millis(5));
    cluster.sim.set_network(storm.delay(Duration::ZERO..=Duration::from_millis(200)));

    // Node 0 never restarts, and writes every version, so all must end with its last.
    let mut version = 1;
    cluster.with(0, |node, _| fill(node, 0..keys, version));
    for _ in 0..40 {
        let at = rng.random_range(0..size);
        match rng.random_range(0..12) {
            0 => cluster.sim.partition(&[at]),
            1 => cluster.sim.cut(&at, &((at + 1) % size)),
            2 | 3 => cluster.sim.heal(),
            4 if at > 0 => cluster.sim.pause(&at),
            5 | 6 => cluster.sim.resume(&at),
            7 | 8 if at > 0 => cluster.start(at, name(at), vec![0]),
            9 => {
                version += 1;
                cluster.with(0, |node, _| fill(node, 0..keys, version));
            }
            _ => {}
        }
        cluster.run(Duration::from_millis(rng.random_range(0..1500)));
    }
    cluster.sim.heal();
    cluster.sim.set_network(lan(0.0));
    (0..size).for_each(|at| cluster.sim.resume(&at));
    cluster.until(seconds(60), "all converge", |it| it.all_see_all_alive() && agree(it));
    assert_eq!(cluster.node(0).stats().keys, keys as usize, "seed {seed}");
    for key in 0..keys {
        let expected = u128::from(version + u64::from(key % 97));
        assert!(cluster.all_read(&format!("key-{key}"), expected), "seed {seed}: key {key}");
    }
    pages.get()
}

/// The name lets the command for all campaigns find it.
mod campaign {
    #[test]
    fn large_stores_converge_after_any_faults() {
        let (mut runs, mut paged) = (0, 0);
        ordercast_integration_tests::seeds::each(100, |seed| {
            paged += usize::from(super::storm(seed) > 0);
            runs += 1;
        });
        assert!(paged >= runs / 2, "only {paged} of {runs} runs sent a page");
    }
}
