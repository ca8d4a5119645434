//! What packets look like, and what happens to wrong ones.

use bytes::Bytes;
use ordercast_causal::{Causal, Chunk, Config, Packed, Reliable};
use ordercast_protocol::{Broadcast, MemberId, Protocol, Seat, Time};
use ordercast_total::{Sequencer, Vote};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::stage::{A, B, C, Stage};

fn through_postcard_and_json<M: Serialize + DeserializeOwned>(message: M) -> M {
    let message: M = postcard::from_bytes(&postcard::to_allocvec(&message).unwrap()).unwrap();
    serde_json::from_str(&serde_json::to_string(&message).unwrap()).unwrap()
}

/// Has the second of two members send `payloads`, and returns what the first delivers.
fn carry<L>(
    make: fn(Seat, Config) -> L,
    payloads: impl IntoIterator<Item = L::Payload>,
) -> Vec<L::Payload>
where
    L: Broadcast<Peer = MemberId, Message: Serialize + DeserializeOwned>,
{
    let mut pair: Vec<L> = Seat::all(2).map(|seat| make(seat, Config::default())).collect();
    payloads.into_iter().for_each(|payload| assert!(pair[1].broadcast(payload).is_ok()));
    for from in [B, A, B] {
        while let Some(packet) = pair[from.index()].poll_transmit(Time::ZERO) {
            let message = through_postcard_and_json(packet.message);
            pair[packet.to.index()].handle_message(Time::ZERO, from, message).unwrap();
        }
    }
    std::iter::from_fn(|| pair[0].poll_event()?.into_delivery()).map(|it| it.payload).collect()
}

fn packed(seat: Seat, config: Config) -> Packed<Sequencer<Chunk>> {
    Packed::new(Sequencer::on_causal(seat, config), 1 << 20)
}

#[test]
fn packets_survive_postcard_and_json_even_with_a_null_payload() {
    assert_eq!(carry(Reliable::new, [()]), [()]);
    assert_eq!(carry(Sequencer::on_causal, [()]), [()]);
    assert_eq!(carry(Vote::on_causal, [()]), [()]);
}

#[test]
fn batches_of_255_256_and_65_536_tiny_messages_decode() {
    for count in [255, 256, 65_536] {
        let messages = (0..count).map(|n: usize| Bytes::from(vec![n as u8; n % 2]));
        assert!(carry(packed, messages.clone()).into_iter().eq(messages), "{count}");
    }
}

#[test]
fn messages_around_the_chunk_size_arrive_whole() {
    let sizes = [0, 65_531, 65_532, 65_533, 65_536, 65_537, 131_072, 1];
    let messages = sizes.map(|size| Bytes::from_iter((0..size).map(|n| (n % 251) as u8)));
    assert!(carry(packed, messages.clone()) == messages);
}

#[test]
fn the_causal_header_follows_the_causes_and_not_the_group() {
    let bytes_after_a_chain = |members: u16| {
        let mut stage = Stage::new(members.into(), Causal::new);
        stage.sim.release_all();
        for member in (1..members).map(MemberId) {
            stage.send(member, "link");
            stage.wait(std::time::Duration::from_millis(10));
        }
        stage.sim.hold_all();
        stage.send(A, "end");
        stage.send(A, "end");
        let size = |packet: &ordercast_sim::Packet<_>| {
            postcard::to_allocvec(&packet.message).unwrap().len()
        };
        stage.sim.take(&A, &B).iter().map(size).collect::<Vec<_>>()
    };
    assert_eq!(bytes_after_a_chain(3), [12, 10], "one cause, and then none");
    assert_eq!(bytes_after_a_chain(64), [12, 10]);
}

#[test]
fn an_invalid_packet_is_an_error_and_changes_nothing() {
    let data = |origin: u16, first: u64, causes: Value, entry: Value| {
        let entries = json!([{"causes": causes, "payload": entry}]);
        json!({"origin": origin, "body": {"Data": {"first": first, "stable": 0, "entries": entries}}})
    };
    let message = |stamp: u64| json!({"Message": {"stamp": stamp, "terms": {"ordered": true, "after": []}, "payload": 7}});
    let ack = json!({"origin": 2, "body": {"Progress": {"held": 1, "released": 0, "stable": 0, "wants_reply": false}}});
    let cases = [
        (MemberId(9), data(1, 1, json!([]), message(1)), "no other member"),
        (B, data(9, 1, json!([]), message(1)), "no member's stream"),
        (B, data(2, 1, json!([]), message(1)), "receiver's own"),
        (B, data(1, 0, json!([]), message(1)), "numbers no messages"),
        (B, data(1, u64::MAX, json!([]), message(1)), "further ahead"),
        (B, data(1, 1, json!([[9, 1]]), message(1)), "cause from no other member"),
        (B, data(1, 1, json!([]), message(u64::MAX)), "overflow"),
        (B, data(1, 1, json!([]), json!({"Order": [[1, 1]]})), "only the sequencer"),
        (A, data(0, 1, json!([]), json!({"Order": [[9, 1]]})), "orders no member's"),
        (B, ack, "further ahead"),
    ];
    let fresh = Sequencer::<u8>::on_causal(Seat::new(C.index(), 3).unwrap(), Config::default());
    for (from, packet, reason) in cases {
        let mut layer = fresh.clone();
        let error = layer.handle_message(Time::ZERO, from, serde_json::from_value(packet).unwrap());
        assert!(
            error.as_ref().unwrap_err().to_string().contains(reason),
            "{error:?} lacks {reason}"
        );
        assert_eq!(layer, fresh);
    }
}

#[test]
fn a_batch_whose_lengths_do_not_add_up_does_not_decode() {
    assert!(serde_json::from_value::<Chunk>(json!({"Batch": [1, 0, 0, 0, 7]})).is_ok());
    assert!(serde_json::from_value::<Chunk>(json!({"Batch": [2, 0, 0, 0, 7]})).is_err());
}
