//! These bytes are stored in logs and sent between releases, so they are never changed.

use ordercast_protocol::{Incarnation, Member};

use super::*;
use crate::Session;

#[track_caller]
fn assert_pinned(record: Record, body: &[u8], golden: &str) {
    assert_eq!(hex::encode(record.write(body, &mut BytesMut::new())), golden);
    let bytes = hex::decode(golden).unwrap();
    let (read, rest) = Record::read(&bytes).unwrap();
    assert_eq!((format!("{read:?}"), rest), (format!("{record:?}"), body));
}

#[test]
fn a_command_keeps_its_bytes() {
    let id = Session::new(Timestamp(1), 2).id(3);
    let envelope = Envelope { id, asked: Timestamp(300), version: 5, answered: 6..7 };
    assert_pinned(Record::Command(envelope), b"x", "f79e4f4352c1fa0100010203ac0205060778");
}

#[test]
fn a_report_keeps_its_bytes() {
    let member = Member::new("a".parse().unwrap(), Incarnation(5), "h");
    let report = Report {
        clock: Timestamp(1),
        seen: 2,
        asks: true,
        introduces: false,
        company: Company::Alone,
        is_vouched: false,
        allowed: 3,
        all_allow: vec![(member.name.clone(), 7)],
        view: Some(View::new(4, vec![member])),
        rise: Some(Header { codec: "c".into(), version: 6 }),
    };
    assert_pinned(
        Record::Report(report),
        b"",
        "f79e4f4352c1fa01010102010001000301016107010401016105016801016306",
    );
}

#[test]
fn each_kind_of_company_keeps_its_byte() {
    let kinds = [Company::Pair, Company::Alone, Company::Several, Company::Awaited];
    assert_eq!(postcard::to_allocvec(&kinds).unwrap(), [0, 1, 2, 3]);
}

#[test]
fn a_digest_keeps_its_bytes() {
    assert_pinned(Record::Digest { position: 1, digest: 2 }, b"", "f79e4f4352c1fa01020102");
}

#[test]
fn the_largest_envelope_is_within_the_overhead() {
    let (most, time) = (u64::MAX, Timestamp(u64::MAX));
    let id = Session::new(time, most).id(most);
    let envelope = Envelope { id, asked: time, version: u32::MAX, answered: most..most };
    assert!(Record::Command(envelope).write(&[], &mut BytesMut::new()).len() <= COMMAND_OVERHEAD);
}
