use ciborium::Value;

use super::*;

const STATUS_OF_WIRE_1: &[u8] = b"\x00\x01a\x01g\x03\x00\x01\x01b\x05\x06\x07\x08\x09\x00\
    \x01\x01b\x04vote\x01\x01b\x01\x02\x01\x03\x00\x01\x01w";

fn status() -> Reply {
    Reply::decode(Wire::One, STATUS_OF_WIRE_1).unwrap()
}

#[test]
fn requests_and_replies_have_the_bytes_of_wire_version_one() {
    let Reply::Status(fields) = status() else { panic!("not a status") };
    assert_eq!((fields.buffered_bytes, fields.peers[0].lag, &*fields.warnings[0]), (8, 2, "w"));
    assert_eq!(status().encode(Wire::One).unwrap(), STATUS_OF_WIRE_1);
    let remove = Request::Remove("c".parse().unwrap());
    assert_eq!(remove.encode(Wire::One).unwrap(), b"\x01\x01c"[..]);
    assert_eq!(Request::Retire.encode(Wire::One), None);
}

#[test]
fn every_request_and_reply_comes_through_wire_version_two() {
    for request in
        [Request::Status, Request::Remove("c".parse().unwrap()), Request::Retire, Request::Backup]
    {
        let bytes = request.clone().encode(Wire::Two).unwrap();
        assert_eq!(Request::decode(Wire::Two, &bytes).unwrap(), request);
    }
    let retiring = Reply::Retiring(vec!["h:1".parse().unwrap()]);
    let others =
        [Reply::Backup, Reply::NoBackup("why".into()), Reply::Forbidden, Reply::Unsupported];
    for reply in [status(), Reply::Removing(false), retiring].into_iter().chain(others) {
        let bytes = reply.clone().encode(Wire::Two).unwrap();
        assert_eq!(Reply::decode(Wire::Two, &bytes).unwrap(), reply);
    }
}

/// Adds a field to every map, and renames the reason `vote`.
fn as_from_a_later_release(value: &mut Value) {
    match value {
        Value::Map(fields) => {
            fields.iter_mut().for_each(|(_, value)| as_from_a_later_release(value));
            let reason = fields.iter_mut().find(|(key, _)| key.as_text() == Some("reason"));
            reason.into_iter().for_each(|(_, value)| *value = "lease".into());
            if fields[0].0.as_text() != Some("secs") {
                fields.insert(0, ("novelty".into(), Value::Array(vec![1.into()])));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(as_from_a_later_release),
        _ => {}
    }
}

#[test]
fn a_status_of_a_later_release_is_read_as_far_as_it_is_understood() {
    let mut value: Value = ciborium::from_reader(&status().encode(Wire::Two).unwrap()[..]).unwrap();
    as_from_a_later_release(&mut value);
    let mut bytes = Vec::new();
    ciborium::into_writer(&value, &mut bytes).unwrap();
    let Reply::Status(status) = Reply::decode(Wire::Two, &bytes).unwrap() else { panic!() };
    assert_eq!((status.delivered, status.peers[0].lag, status.waits.len()), (5, 2, 0));
    assert_eq!(status.warnings, ["w", "it waits for b: lease"]);
}
