use ciborium::Value;
use ordercast_protocol::{GroupId, MAX_MEMBERS, standing::Standing};

use super::{
    two::{Control, Frame},
    *,
};
use crate::endpoint::{
    hello::{ChannelId, Offer, Plane},
    limits,
    tests::{hello, name, terms},
};

fn written(write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> BytesMut {
    let mut bytes = BytesMut::new();
    write(&mut bytes).unwrap();
    bytes
}

fn member(sole_group: Option<Terms>) -> Greeting {
    let echoes = sole_group.is_none();
    Greeting::Member(Introduction { hello: hello("a", 7, 1), attempt: 2, echoes, sole_group })
}

fn offer() -> Control {
    let standing = Some(Standing::new(GroupId(300), true, Some(GroupId(5))));
    let answer = Some((ChannelId(4), Verdict::Refused("no".into())));
    Control::Offer(Box::new(Offer { channel: ChannelId(3), terms: terms(), standing, answer }))
}

#[test]
fn the_handshake_has_the_bytes_of_wire_version_one() {
    let (wire, greeting) = (Wire::One, member(Some(terms())));
    let golden = b"\x00\x01a\x07\x03h:1\x01g\x01\xac\x02\x03\x01\x09\x02\x01a\x01b\x02";
    assert_eq!(written(|to| wire.write_greeting(&greeting, to)), golden[..]);
    assert_eq!(wire.read_greeting(golden).unwrap(), greeting);
    let remove = Greeting::Operator(Query { group: None, request: b"\x01\x01c"[..].into() });
    assert_eq!(written(|to| wire.write_greeting(&remove, to)), b"\x01\x01\x01c"[..]);
    let refusal = Verdict::Refused("no".into());
    assert_eq!(written(|to| wire.write_verdict(&refusal, to)), b"\x02\x02no"[..]);
}

#[test]
fn the_largest_offer_and_greeting_fit_their_frames() {
    let founders = vec![name(&"n".repeat(Name::MAX_BYTES)); MAX_MEMBERS];
    let terms = Terms { founders, ..terms() };
    let offer = Offer { channel: ChannelId(1), terms: terms.clone(), standing: None, answer: None };
    let bytes = written(|to| Control::Offer(Box::new(offer)).write(to));
    assert!(bytes.len() + 2048 < limits::GREETING_BYTES);
    let greeting = member(Some(terms));
    let bytes = written(|to| Wire::One.write_greeting(&greeting, to));
    assert!(bytes.len() + 512 < limits::GREETING_BYTES);
}

/// These follow from `docs/formats.md` and RFC 8949, and were not made by the code under test.
#[test]
fn a_greeting_and_a_mark_have_the_bytes_of_wire_version_two() {
    let golden = b"\xa4\x66lowest\x02\x67highest\x02\x68features\x81\x64echo\x66member\
        \xa4\x64name\x61a\x67process\x07\x67address\x63h:1\x67attempt\x02";
    assert_eq!(written(|to| Wire::Two.write_greeting(&member(None), to)), golden[..]);
    assert_eq!(written(|to| Control::Mark(300).write(to)), b"\x05\xa1\x64mark\x19\x01\x2c"[..]);
}

#[test]
fn an_offer_and_a_message_have_the_bytes_of_wire_version_two() {
    let golden = b"\x01\xa9\x67channel\x03\x65group\x61g\x68group_id\x19\x01\x2c\x65order\x64vote\x64safe\xf5\
        \x71max_message_bytes\x09\x68founders\x82\x61a\x61b\
        \x68standing\xa3\x68group_id\x19\x01\x2c\x6bcan_deliver\xf5\x68replaces\x05\
        \x66answer\x82\x04\xa2\x67refusal\x62no\x6bname_in_use\xf4";
    assert_eq!(written(|to| offer().write(to)), golden[..]);
    let message = two::addressed((ChannelId(300), Plane::Direct), &"hi");
    assert_eq!(written(|to| one::write(&message, to)), b"\x07\xac\x02\x02hi"[..]);
}

/// What a later release might send: `edit` changes the fields of a map.
fn altered(record: &[u8], edit: impl FnOnce(&mut Vec<(Value, Value)>)) -> Vec<u8> {
    let (mut value, mut bytes): (Value, _) = (ciborium::from_reader(record).unwrap(), Vec::new());
    edit(value.as_map_mut().unwrap());
    ciborium::into_writer(&value, &mut bytes).unwrap();
    bytes
}

fn add_a_field(fields: &mut Vec<(Value, Value)>) {
    fields.insert(1, ("novelty".into(), Value::Map(vec![("deep".into(), Value::Null)])));
}

#[test]
fn wire_version_two_skips_the_fields_features_and_frames_of_later_releases() {
    let greeting = written(|to| Wire::Two.write_greeting(&member(None), to));
    let later = altered(&greeting, |fields| {
        fields[1].1 = 9.into();
        fields[2].1.as_array_mut().unwrap().insert(0, "teleport".into());
        add_a_field(fields);
    });
    assert_eq!(Wire::Two.read_greeting(&later).unwrap(), member(None));

    let sightings = Control::Sightings(vec![(name("b"), ([10, 0, 0, 1], 7).into())]);
    for control in [offer(), Control::Close(name("g")), sightings, Control::Echo(1)] {
        let frame = written(|to| control.clone().write(to));
        let later = [&frame[..1], &altered(&frame[1..], add_a_field)].concat();
        assert_eq!(Frame::read(&later).unwrap(), Frame::Control(control));
    }
    assert_eq!(Frame::read(b"\x63 anything").unwrap(), Frame::Nothing);
}

#[test]
fn a_release_that_has_dropped_version_two_is_refused_with_its_range() {
    let greeting = written(|to| Wire::Two.write_greeting(&member(None), to));
    let later = altered(&greeting, |fields| (fields[0].1, fields[1].1) = (3.into(), 4.into()));
    let refusal = Wire::Two.read_greeting(&later).unwrap_err();
    assert!(refusal.to_string().contains("wire versions 3 to 4"), "{refusal}");
}
