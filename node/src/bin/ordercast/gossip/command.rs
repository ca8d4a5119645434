//! The lines that `ordercast gossip` reads.

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Command<'a> {
    Blank,
    Add { key: &'a str, amount: u64 },
    Get { key: &'a str },
    Publish(&'a [u8]),
    Members,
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
            ("members", []) => Ok(Self::Members),
            ("add", _) => Err("write `add KEY N`, with no space in KEY or N".to_owned()),
            ("get", _) => Err("write `get KEY`, with no space in KEY".to_owned()),
            ("publish", _) => Err("write `publish TEXT`, with some text".to_owned()),
            ("members", _) => Err("write `members` alone".to_owned()),
            _ => Err(format!(
                "{} is not a command: use `add KEY N`, `get KEY`, `publish TEXT` or `members`",
                quote(verb)
            )),
        }
    }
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
            (b"members all", "alone"),
            (b"put k 1", "\"put\" is not a command"),
        ] {
            let error = Command::parse(line).unwrap_err();
            assert!(error.contains(hint), "{error}");
        }
    }
}
