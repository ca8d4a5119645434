//! What the command reads from people and disks: logs for `check`, key files, addresses, names,
//! certificates, backups, and the identity of a data directory.
#![no_main]

#[expect(dead_code, reason = "the command line is not under test")]
#[path = "../../node/src/bin/ordercast/check/mod.rs"]
mod check;
#[expect(dead_code, reason = "only `check` uses it here")]
#[path = "../../node/src/bin/ordercast/common/failure.rs"]
mod failure;

/// What `check` takes from the rest of the command.
mod common {
    pub(crate) use crate::failure::{Failure, Outcome};

    pub(crate) fn print(_: impl std::fmt::Display) -> Outcome {
        Ok(())
    }
}

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use ordercast::{Address, Backup, Keyring, Name, Order, Recovery, Tls};
use ordercast_fuzz::Input;
use serde_json::json;
use tempfile::TempDir;

/// A log that is right wherever the input does not say otherwise.
fn log(input: &mut Input, order: &str) -> Vec<u8> {
    let (mut text, mut seqs, mut position, mut view) = (Vec::new(), [0; 2], 0, 0);
    let next = |count: &mut u64, input: &mut Input| {
        *count = if input.below(8) == 7 { input.number() } else { count.wrapping_add(1) };
        *count
    };
    for _ in 0..input.below(12) {
        let event = match input.below(8) {
            0 | 1 => json!({
                "type": "view", "id": next(&mut view, input), "order": order,
                "members": input.pick(&[&["a", "b"][..], &["a"], &[]]), "safe": input.flag(),
                "after": input.flag().then(|| next(&mut position, input)),
            }),
            2 => json!({"type": "snapshot", "position": next(&mut position, input)}),
            3 => json!({"type": "excluded"}),
            _ => {
                let from = input.below(2);
                json!({
                    "type": "deliver", "from": from.to_string(), "run": "1",
                    "seq": next(&mut seqs[from], input), "data": input.pick(&["x", "x", "x", "y"]),
                    "position": (order != "fifo").then(|| next(&mut position, input)),
                })
            }
        };
        text.extend(format!("{event}\n").bytes());
    }
    input.splice(text)
}

fn logs(input: &mut Input) -> Result<String, String> {
    let (order, complete) = (input.pick(&["fifo", "vote", "consensus"]), input.flag());
    let mut checker = check::Checker::default();
    for number in 0..=input.below(3) {
        checker.read(number.to_string(), &log(input, order)[..])?;
    }
    Ok(checker.conclude(complete)?.to_string())
}

fn identity(input: &mut Input) {
    static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let text = "format 1\nname a\ngroup g\nincarnation 0000000000000001\nchecksum 00\n";
    std::fs::write(DIRECTORY.path().join("identity"), input.splice(text.into())).unwrap();
    assert!(Recovery::open(DIRECTORY.path()).is_err(), "there is no log to recover");
}

/// Changes the blocks of a stored backup and checksums them again, or no change would get past those.
fn backup(input: &mut Input) {
    static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let stored = include_bytes!("../../node/tests/fixtures/backup-format-1");
    let (mut bytes, mut checksum) = (Vec::new(), crc32fast::Hasher::new());
    let mut block = |content: &[u8]| {
        checksum.update(content);
        bytes.extend([content, &checksum.clone().finalize().to_le_bytes()].concat());
    };
    block(&stored[..16]);
    block(&stored[20..24]);
    let mut rest = &stored[28..];
    while let Some(length) = rest.first_chunk().map(|it| u32::from_le_bytes(*it) as usize) {
        let record = input.splice(rest[8..][..length].to_vec());
        block(&(record.len() as u32).to_le_bytes());
        block(&record);
        rest = &rest[length + 12..];
    }
    let file = DIRECTORY.path().join("backup");
    std::fs::write(&file, input.splice(bytes)).unwrap();
    drop(Backup::inspect(file, drop));
}

fn certificates(input: &mut Input) {
    static DER: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        let made = rcgen::generate_simple_self_signed(["a".into(), "b.example".into()]).unwrap();
        [made.cert.der().to_vec(), made.signing_key.serialize_der()]
    });
    let mut pem = |label: &str, der: &Vec<u8>| {
        let body = BASE64_STANDARD.encode(input.splice(der.clone()));
        input.splice(format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n").into())
    };
    let (authority, own) = (pem("CERTIFICATE", &DER[0]), pem("CERTIFICATE", &DER[0]));
    drop(Tls::parse(&authority, &own, &pem("PRIVATE KEY", &DER[1])).map(|tls| tls.names()));
}

fn words(text: &str) {
    let _ = (Keyring::parse(text), text.parse::<Name>(), text.parse::<Order>());
    if let Ok(address) = text.parse::<Address>() {
        address.is_wildcard();
        assert_eq!(address.to_string().parse().ok(), Some(address), "it must read what it prints");
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Input(bytes);
    match input.below(8) {
        0 => identity(input),
        1 => {
            let key = "ab".repeat(32);
            let start = input.pick(&["", "[::1]:7001", "example.org:7001", &key]);
            words(&String::from_utf8_lossy(&input.splice(start.into())));
        }
        2 => backup(input),
        3 => certificates(input),
        _ => drop(logs(input)),
    }
});
