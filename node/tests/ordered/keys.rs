//! The group key: who is kept out, what the wire shows, and changing it under load.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    os::unix::fs::PermissionsExt,
};

use crate::support::{Group, Signal, expect, wait_until};

/// Returns the file's content.
fn keygen(group: &Group, file: &str) -> String {
    expect(&format!("keygen {}", group.path(file).display()), 0, "wrote a key");
    fs::read_to_string(group.path(file)).unwrap()
}

#[test]
fn keygen_writes_a_private_file_and_overwrites_none() {
    let group = Group::new("", "");
    let key = keygen(&group, "key");
    assert_eq!(fs::metadata(group.path("key")).unwrap().permissions().mode() & 0o777, 0o600);
    expect(&format!("keygen {}", group.path("key").display()), 1, "exists");
    assert_eq!(fs::read_to_string(group.path("key")).unwrap(), key);
    assert_ne!(keygen(&group, "other"), key);
}

#[test]
fn without_the_key_nobody_joins_or_asks_and_delivery_goes_on() {
    let group = Group::new("ab", "--key-file {dir}/key --log trace");
    let (key, _) = (keygen(&group, "key"), keygen(&group, "wrong"));
    let [mut a, mut b] = group.form();
    b.stream(300);
    for (flags, here, there) in [
        ("--key-file {dir}/wrong", "different group keys", "different group keys"),
        ("", "it has no group key", "it requires a group key"),
        ("--key-file {dir}/key --group other", "its group is `other`", "its group is `default`"),
    ] {
        let mut x = group.outsider("x", &format!("--join {} {flags}", a.address));
        a.await_complaint(here);
        x.await_complaint(there);
        assert!(x.events("view").is_empty() && x.delivered() == 0);
    }
    expect(&format!("remove b --via {}", a.address), 1, "it requires a group key");
    expect(&format!("status {} --key-file {}", a.address, group.path("key").display()), 0, "a, b");
    a.await_deliveries(30_000);
    assert_eq!(a.events("view").len(), 1);
    assert!(!a.errors().contains(key.trim()));
}

#[test]
fn a_capture_shows_no_payload_and_replaying_it_changes_nothing() {
    const SECRET: &str = "the vault opens at dawn";
    for (flags, readable) in [("", true), ("--key-file {dir}/key", false)] {
        let group = Group::new("ab", flags).proxied();
        let network = group.network.as_ref().unwrap();
        keygen(&group, "key");
        network.record();
        let [mut a, mut b] = group.form();
        a.tell(format!("{SECRET}\n"));
        b.await_deliveries(1);
        let recordings = network.recordings();
        let shows = |bytes: &[u8]| bytes.windows(SECRET.len()).any(|w| w == SECRET.as_bytes());
        assert_eq!(recordings.iter().any(|(_, bytes)| shows(bytes)), readable);
        if readable {
            continue;
        }
        for (receiver, bytes) in recordings {
            let mut stream = TcpStream::connect(group.addresses[&receiver]).unwrap();
            // The member hangs up part of the way through.
            let _ = stream.write_all(&bytes).and_then(|()| stream.shutdown(Shutdown::Write));
            let _ = stream.read_to_end(&mut Vec::new());
        }
        wait_until("the refusal", || (a.errors() + &b.errors()).contains("altered or replayed"));
        a.tell("next\n");
        b.await_deliveries(2);
        assert_eq!(
            (b.texts_from("a"), b.events("view").len()),
            (vec![SECRET.into(), "next".into()], 1)
        );
    }
}

#[test]
fn keys_rotate_under_load_without_a_change_of_view() {
    let group = Group::new("abc", "--key-file {dir}/key");
    let (old, new) = (keygen(&group, "key"), keygen(&group, "new"));
    fs::write(group.path("old"), &old).unwrap();
    let mut members = group.form::<3>();
    members[1].stream(200);
    for (step, keys) in [old.clone() + &new, new.clone() + &old, new].iter().enumerate() {
        fs::write(group.path("key"), keys).unwrap();
        for member in &members {
            member.signal(Signal::HUP);
            wait_until("the reload", || {
                member.errors().matches("reloaded the keys").count() > step
            });
        }
    }
    let x = group.outsider("x", &format!("--join {} --key-file {{dir}}/old", members[0].address));
    x.await_complaint("different group keys");
    members[0].tell("under the new key\n");
    for member in &mut members {
        member.await_deliveries(20_001);
        assert_eq!(member.events("view").len(), 1);
    }
    Group::check("--complete", &members);
}
