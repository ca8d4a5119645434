//! The lines that `ordercast gossip` reads.

use std::time::Duration;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Command<'a> {
    Blank,
    Add { key: &'a str, amount: u64 },
    Get { key: &'a str },
    Delete { key: &'a str },
    Expire { key: &'a str, after: Duration },
    Publish(&'a [u8]),
    Members,
    WriteOff,
}

impl<'a> Command<'a> {
    pub(super) fn parse(line: &'a [u8]) -> Result<Self, String> {
        // Only what is published may be something other than text.
        let text = line.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let is_text = text.len() == line.len();
        let verb = text.split_whitespace().next().unwrap_or_default();
        let rest = text.trim_start()[verb.len()..].trim_start();
        let operands = Vec::from_iter(rest.split_whitespace());
        match (verb.to_ascii_lowercase().as_str(), &operands[..]) {
            ("publish", [_, ..]) if is_text => Ok(Self::Publish(rest.trim_end().as_bytes())),
            ("publish", _) if !is_text && text.trim_start() != verb => {
                Ok(Self::Publish(line[text.len() - rest.len()..].trim_ascii_end()))
            }
            _ if !is_text => Err("it is not UTF-8 text".to_owned()),
            ("", _) => Ok(Self::Blank),
            ("add", &[key, amount]) => match amount.parse() {
                Ok(amount) => Ok(Self::Add { key, amount }),
                Err(_) => Err(format!(
                    "a counter only grows, by a whole number from 0 to {}, and not by {}",
                    u64::MAX,
                    quote(amount)
                )),
            },
            ("get", &[key]) => Ok(Self::Get { key }),
            ("delete", &[key]) => Ok(Self::Delete { key }),
            ("expire", &[key, seconds]) => Ok(Self::Expire { key, after: lifetime(seconds)? }),
            ("write-off", []) => Ok(Self::WriteOff),
            ("members", []) => Ok(Self::Members),
            ("add", _) => Err("write `add KEY N`, with no space in KEY or N".to_owned()),
            ("get", _) => Err("write `get KEY`, with no space in KEY".to_owned()),
            ("delete", _) => Err("write `delete KEY`, with no space in KEY".to_owned()),
            ("expire", _) => Err("write `expire KEY SECONDS`, with no space in KEY".to_owned()),
            ("write-off", _) => Err("write `write-off` alone".to_owned()),
            ("publish", _) => Err("write `publish TEXT`, with some text".to_owned()),
            ("members", _) => Err("write `members` alone".to_owned()),
            _ => Err(format!(
                "{} is not a command: use `add KEY N`, `get KEY`, `delete KEY`, \
                 `expire KEY SECONDS`, `publish TEXT`, `members` or `write-off`",
                quote(verb)
            )),
        }
    }
}

fn lifetime(word: &str) -> Result<Duration, String> {
    if word.eq_ignore_ascii_case("never") {
        return Ok(Duration::MAX);
    }
    let seconds = word.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or_else(|| {
        format!("a key expires after 0 or more seconds, or `never`, and not after {}", quote(word))
    })
}

/// The start of `word`, in quotes.
fn quote(word: &str) -> String {
    format!("{:?}", &word[..word.floor_char_boundary(40)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_of_the_command_and_extra_spaces_do_not_matter() {
        for (line, command) in [
            (&b" \t"[..], Command::Blank),
            ("  ADD \t Hits\u{a0}+7 ".as_bytes(), Command::Add { key: "Hits", amount: 7 }),
            ("Get größe".as_bytes(), Command::Get { key: "größe" }),
            (b"Delete Hits", Command::Delete { key: "Hits" }),
            (b"expire k 1.5", Command::Expire { key: "k", after: Duration::from_millis(1500) }),
            (b"EXPIRE k Never", Command::Expire { key: "k", after: Duration::MAX }),
            (b"Write-Off", Command::WriteOff),
            (b"MEMBERS ", Command::Members),
            (b" Publish   two  Words ", Command::Publish(b"two  Words")),
            (b"publish  \xff x ", Command::Publish(b"\xff x")),
        ] {
            assert_eq!(Command::parse(line), Ok(command));
        }
    }

    #[test]
    fn a_wrong_line_is_told_what_is_wrong() {
        for (line, hint) in [
            (&b"add k -1"[..], "only grows"),
            (b"add k 1,000", "\"1,000\""),
            (b"add k 18446744073709551616", "whole number"),
            (b"add two words 1", "no space"),
            (b"get", "`get KEY`"),
            (b"get \xff", "UTF-8"),
            (b"publish\xff", "UTF-8"),
            (b"publish  ", "some text"),
            (b"delete a b", "`delete KEY`"),
            (b"expire k", "`expire KEY SECONDS`"),
            (b"expire k -1", "0 or more seconds"),
            (b"expire k 5s", "\"5s\""),
            (b"expire k NaN", "0 or more seconds"),
            (b"members all", "alone"),
            (b"put k 1", "\"put\" is not a command"),
        ] {
            let error = Command::parse(line).unwrap_err();
            assert!(error.contains(hint), "{error}");
        }
    }
}
