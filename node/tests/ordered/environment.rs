//! Settings from the environment, the host's name, and completions.

use std::process::Command;

use crate::support::{Group, Process, binary, expect, free_address, run};

fn node(group: &Group, words: &[&str], variables: &[(&str, String)]) -> Process {
    let mut command = Command::new(binary());
    command.arg("node").args(words).envs(variables.iter().cloned());
    Process::spawn("node", free_address(), &group.next_log("node"), command, |_| {})
}

#[test]
fn variables_set_flags_of_every_kind_and_a_flag_overrides_its_variable() {
    let group = Group::new("ab", "--order vote --safe --group jobs");
    let [a, b] = ["a", "b"].map(|name| group.addresses[name]);
    let mut members = [("a", a, ""), ("b", b, "\r")].map(|(name, address, ending)| {
        let variables = [
            ("ORDERCAST_NAME", name.into()),
            ("ORDERCAST_LISTEN", address.to_string()),
            ("ORDERCAST_PEER", format!("a={a}, b={b}")),
            ("ORDERCAST_ORDER", "Vote".into()),
            ("ORDERCAST_SAFE", "Yes".into()),
            ("ORDERCAST_QUIET", "0".into()),
            ("ORDERCAST_MAX_MESSAGE_BYTES", "1000".into()),
            ("ORDERCAST_KEY_FILE", String::new()),
            ("ORDERCAST_GROUP", "overridden".into()),
        ];
        node(&group, &["--group", "jobs"], &variables.map(|(name, value)| (name, value + ending)))
    });
    for member in &mut members {
        let view = member.await_event("view");
        assert_eq!((&view["order"], &view["safe"]), (&"vote".into(), &true.into()));
    }
    expect(&format!("status {a} --group jobs"), 0, "1: a, b");
    assert!(run("node --help").1.contains("ORDERCAST_DATA_DIR"));
}

#[test]
fn a_variable_is_checked_like_its_flag_and_yields_to_an_argument_that_excludes_it() {
    for (words, variable, value, status, text) in [
        ("node --listen 127.0.0.1:0", "ORDERCAST_TLS_CA", "file\r", 2, "--tls-cert"),
        ("inspect", "ORDERCAST_DATA_DIR", "/no/directory\r", 1, "/no/directory:"),
        ("inspect /no/backup", "ORDERCAST_DATA_DIR", "directory", 1, "/no/backup"),
    ] {
        let output =
            Command::new(binary()).args(words.split(' ')).env(variable, value).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && errors.contains(text), "{words}: {errors}");
    }
}

#[test]
fn the_name_is_the_hosts_unless_one_is_given() {
    let mut member = node(&Group::new("", ""), &["--listen", "127.0.0.1:0"], &[]);
    assert_eq!(member.await_event("view")["self"], ordercast::host_name().unwrap().as_str());
}

#[test]
fn the_members_of_the_demo_take_nothing_from_the_environment() {
    let mut demo = Command::new(binary());
    let output = demo.arg("demo").env("ORDERCAST_JOIN", "127.0.0.1:1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn completions_are_written_for_each_shell() {
    for shell in ["bash", "ZSH", "fish"] {
        expect(&format!("completions {shell}"), 0, "heal-after-ms");
    }
}
