//! Logs are written in a shorthand: `v2:ab` is view 2 of a and b, `a3` is a's third message, `a3!`
//! the same with other data, `a3~` the same in causal order only, `s7` a snapshot at position 7, and `x` an exclusion.

use serde_json::json;

use super::*;

fn expand(order: &str, shorthand: &str) -> String {
    let (order, safe) = order.strip_suffix(" safe").map_or((order, false), |order| (order, true));
    let total = !matches!(order, "fifo" | "causal");
    let mut position = 0;
    let event = |word: &str| match word.split_at(1) {
        ("x", _) => json!({"type": "excluded"}),
        ("s", at) => {
            position = at.parse().unwrap_or(0);
            json!({"type": "snapshot", "position": total.then_some(position)})
        }
        ("v", view) => {
            let (id, members) = view.split_once(':').unwrap();
            let (id, members): (u64, Vec<_>) = (id.parse().unwrap(), members.chars().collect());
            json!({"type": "view", "id": id, "members": members, "order": order, "safe": safe})
        }
        (from, seq) => {
            let total = total && !seq.ends_with('~');
            position += u64::from(total);
            let (seq, at) = (seq.trim_end_matches(['!', '~']).parse::<u64>().unwrap(), position);
            json!({"type": "deliver", "from": from, "run": "r", "seq": seq, "data": word.trim_end_matches('~'),
                   "position": total.then_some(at)})
        }
    };
    shorthand.split_whitespace().map(event).map(|event| format!("{event}\n")).collect()
}

fn check_text(logs: impl IntoIterator<Item = String>, complete: bool) -> String {
    let mut checker = Checker::default();
    let mut logs = logs.into_iter().zip(1..);
    let read = logs.try_for_each(|(log, n)| checker.read(format!("log{n}"), log.as_bytes()));
    read.and_then(|()| checker.conclude(complete)).map_or_else(|fault| fault, |ok| ok.to_string())
}

#[track_caller]
fn expect(order: &str, complete: bool, logs: &[&str], words: &str) {
    let verdict = check_text(logs.iter().map(|log| expand(order, log)), complete);
    assert!(verdict.contains(words), "{verdict}");
}

#[test]
fn prefixes_agree_but_are_not_complete() {
    let logs = ["", "v1:ab a1", "v1:ab a1 b1"];
    expect("vote", false, &logs, "ok: 3 deliveries in 3 logs");
    expect("vote", true, &logs, "incomplete: log1 ends at position 0");
    expect("fifo", true, &logs[1..], "incomplete: log1 lacks message 1 of b");
}

#[test]
fn every_log_is_compared_with_every_other() {
    expect("vote", false, &["", "a1 b1", "b1 a1"], "position 1 is message 1 of a (run r) in log2");
    expect("vote", false, &["a1", "a1 b1", "a1 c1"], "disagreement: position 2");
    expect("causal", true, &["a1 b1", "b1 a1"], "ok");
}

#[test]
fn repeats_gaps_and_altered_data_are_faults_at_their_line() {
    expect("fifo", false, &["a1 a2 a2"], "log1, line 3: repeat");
    expect("fifo", false, &["a2 a1"], "log1, line 1: sender order");
    expect("fifo", false, &["a1 a2", "a1 a2!"], "log2, line 2: disagreement");
    let gap =
        expand("vote", "a1 b1 a2").replace(expand("vote", "s1 b1").lines().last().unwrap(), "");
    assert!(check_text([gap], false).contains("line 3: position 3 comes after position 1"));
}

#[test]
fn causal_only_messages_may_fall_anywhere_within_their_view() {
    let one = "v1:ab a1 a2~ b1 a3 b2~ v2:ab";
    expect("sequencer", true, &[one, "v1:ab a1 b1 b2~ a2~ a3 v2:ab"], "ok: 10 deliveries");
    expect("sequencer safe", false, &[one, "v1:ab a1 a2~ a3 b1"], "position 2 is message 1 of b");
    expect("sequencer", false, &[one, "v1:ab a1 a2~ b1 a3 v2:ab b2~"], "between views 1 and 2");
    expect("sequencer", false, &[one, "v1:ab a1 a2"], "another kind of order");
    expect("sequencer", true, &["v1:ab a1 b1~", "v1:ab a1"], "log2 lacks message 1 of b");
    expect("vote", false, &["v1:ab a1~"], "needs a `position`");
}

#[test]
fn a_joiner_owes_only_what_follows_its_snapshot() {
    for order in ["fifo", "sequencer"] {
        let founder = "v1:a a1 a2 v2:ab a3 b1";
        expect(order, true, &[founder, "s2 v2:ab a3 b1"], "ok");
        expect(order, true, &[founder, "v2:ab s2 a3 b1"], "ok");
        expect(order, true, &[founder, "v2:ab s2 a3"], "incomplete");
        expect(order, false, &[founder, "v2:ab a3 b1"], "sender order");
    }
    expect("sequencer", false, &["a1 a2 a3", "s1 a3"], "disagreement: position 2");
    expect("fifo", true, &["v1:a a1 v2:ab a2 a3", "s v2:ab a3"], "log2 lacks message 2");
}

#[test]
fn views_must_have_the_same_members_and_the_same_messages() {
    expect("fifo", false, &["v1:ab", "v1:ac"], "view 1 is");
    expect(
        "fifo",
        false,
        &["v1:abc c1 v2:ab", "v1:abc v2:ab c1"],
        "between views 1 and 2, log1 has",
    );
    expect("fifo", false, &["v2:ab a1 v1:abc"], "view 1 comes after view 2");
}

#[test]
fn only_a_dropped_member_without_safe_delivery_may_differ() {
    let (survivor, crashed) = ("v1:abc a1 b1 v2:bc b2", "v1:abc a1 a2");
    expect("sequencer", false, &[crashed, survivor], "note: log1 differs from position 2");
    expect("sequencer safe", false, &[crashed, survivor], "disagreement: position 2");
    expect("consensus", false, &[crashed, survivor], "disagreement: position 2");
    expect("sequencer", false, &[crashed, "v1:abc a1 b1"], "disagreement: position 2");
    expect("sequencer", false, &[crashed, survivor, "v1:abc a1 b1 v2:bc c1"], "position 3");

    let (survivor, rejoined) = ("v1:abc b1 v2:bc b2 v3:bca b3", "v1:abc a1 x v3:bca s2 b3");
    expect("sequencer", true, &[rejoined, survivor], "nothing missing");
    expect("causal", true, &[rejoined, survivor], "nothing missing");
}

#[test]
fn a_durable_member_may_replay_its_log_into_the_same_file() {
    let lives = |second| [expand("consensus", "v1:ab a1 b1") + &expand("consensus", second)];
    assert!(check_text(lives("v1:ab a1 b1 a2"), false).starts_with("ok"));
    assert!(check_text(lives("v1:ab b1 a1"), false).starts_with("disagreement"));
}

#[test]
fn untidy_files_pass_and_other_files_do_not() {
    let clean = expand("vote", "v1:a a1 a2");
    let untidy = format!(
        "\u{feff}{}{{\"type\":\"new\"}}\n{{\"type\":\"deli",
        clean.replace('\n', "\r\n\r\n")
    );
    assert!(check_text([clean, untidy], true).contains("log2 ends in the middle of a line"));
    assert!(check_text([String::new()], true).starts_with("there is nothing to check"));
    assert!(check_text(["hello\n".into()], false).starts_with("log1, line 1: not an event"));
}
