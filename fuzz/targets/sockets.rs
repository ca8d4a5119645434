//! What reaches a socket: the TCP preamble, key exchange, greetings and frames, an operator's
//! requests and their replies, and the envelope of a gossip datagram.
#![no_main]

use ordercast::{
    Keyring, fuzzing_requests,
    fuzzing_tcp::{Part, Script, converse, frames, preamble},
    gossip::fuzzing::End,
};
use ordercast_fuzz::Input;

/// Falsifies `bytes` as often as the input says, and tells whether they are still the same.
fn alter(input: &mut Input, bytes: &mut Vec<u8>) -> bool {
    let before = bytes.clone();
    (0..input.pick(&[0, 0, 0, 0, 0, 1, 2, 4])).for_each(|_| input.falsify(bytes));
    *bytes == before
}

fn connection(mut input: Input, keys: Option<Keyring>) {
    let part = input.pick(&[Part::Acceptor, Part::Dialler, Part::Operator]);
    let (old, holds_key) = (input.flag(), input.flag());
    let mut preamble = preamble(old, keys.is_some());
    let (mut correct, mut frames) = (alter(&mut input, &mut preamble), frames(old, part));
    frames.iter_mut().for_each(|frame| correct &= alter(&mut input, frame));
    let mut alter = |stream: &mut Vec<u8>| correct &= alter(&mut input, stream);
    let script = Script { old, preamble, frames, holds_key, alter: &mut alter };
    let passed = converse(part, keys.clone(), script);
    if keys.is_some() && !holds_key {
        assert_eq!(passed, 0, "a frame came from someone without the key");
    } else if correct && part != Part::Operator {
        // In wire 2 it sends a direct message too.
        assert_eq!(passed, if old { 1 } else { 2 }, "a correct peer was not heard");
    }
}

fn requests(mut input: Input) {
    let old = input.flag();
    for mut bytes in fuzzing_requests::samples(old) {
        let is_correct = alter(&mut input, &mut bytes);
        assert!(fuzzing_requests::decode(old, &bytes) || !is_correct, "a correct one was refused");
    }
}

/// Alters, replays and reflects datagrams. Under a key, a packet arrives intact and at most once.
fn datagrams(mut input: Input, keys: Option<Keyring>) {
    let mut ends = [End::new(keys.clone()), End::new(keys.clone())];
    let (mut recorded, mut expected) = (vec![Vec::new()], [Vec::new(), Vec::new()]);
    while !input.is_empty() {
        let end = input.below(2);
        match input.below(8) {
            0 => ends[end] = End::new(keys.clone()),
            1 | 2 => {
                let packet = input.0.len().to_le_bytes().to_vec();
                ends[end].send(packet.clone());
                expected[1 - end].push(packet);
            }
            _ => {
                let mut datagram =
                    recorded[recorded.len() - 1 - input.below(recorded.len())].clone();
                alter(&mut input, &mut datagram);
                if let Some(packet) = ends[end].open(&mut datagram).filter(|_| keys.is_some()) {
                    let sent = expected[end].iter().position(|sent| *sent == packet);
                    expected[end].remove(sent.expect("it was forged, replayed or reflected"));
                }
            }
        }
        recorded.extend(ends[end].outgoing());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let keys = input.flag().then(|| Keyring::parse(&"ab".repeat(32)).unwrap());
    match input.below(3) {
        0 => connection(input, keys),
        1 => datagrams(input, keys),
        _ => requests(input),
    }
});
