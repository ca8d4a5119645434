//! What a line of `--input json` asks for.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ordercast::{Bytes, Name, Order, Until};
use serde::{Deserialize, Deserializer};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    Send,
    SendCausal,
    SendTo(Name),
    Ask(Name, Duration),
    AskAll(Until, Duration),
    /// To the request that was printed with this id.
    Reply(u64),
}

/// A private message must not go to all by mistake. So unknown fields are refused, and so is a `to` or
/// `reply` that is null.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    data: Option<String>,
    data_base64: Option<String>,
    order: Option<String>,
    #[serde(default, deserialize_with = "present")]
    to: Option<String>,
    ask: Option<String>,
    timeout_ms: Option<u64>,
    #[serde(default, deserialize_with = "present")]
    reply: Option<u64>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// Gives `None` for a blank line. `group` is the group's order.
pub(super) fn parse(line: &[u8], group: Order) -> Result<Option<(Instruction, Bytes)>, String> {
    match line.trim_ascii_start().first() {
        None => return Ok(None),
        Some(b'{') => {}
        Some(_) => return Err(r#"it is no JSON object, such as {"data":"text"}"#.into()),
    }
    let Fields { data, data_base64, order, to, ask, timeout_ms, reply } =
        serde_json::from_slice(line).map_err(|it| it.to_string().replace(" at line 1 ", " at "))?;
    let payload = match (data, data_base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(code)) => BASE64_STANDARD
            .decode(code.trim())
            .map_err(|cause| format!("`data_base64` is not base64: {cause}"))?,
        _ => return Err("it needs either `data` or `data_base64`".into()),
    };
    let name =
        |to: String| to.trim().parse().map_err(|cause| format!("`to` is not a name: {cause}"));
    let (to, until) = (to.map(name).transpose()?, ask.as_deref().map(until).transpose()?);
    if until.is_none() && timeout_ms.is_some() {
        return Err("`timeout_ms` needs `ask`".into());
    }
    let timeout = timeout_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    let instruction = match (order, to, until, reply) {
        (None, None, None, None) => Instruction::Send,
        (Some(order), None, None, None) => match order.parse() {
            Ok(Order::Causal) => Instruction::SendCausal,
            Ok(order) if order == group => Instruction::Send,
            _ => return Err(format!("`order` is `causal` or the group's own, `{group}`")),
        },
        (None, Some(to), None, None) => Instruction::SendTo(to),
        (None, Some(to), Some(_), None) => Instruction::Ask(to, timeout),
        (None, None, Some(until), None) => Instruction::AskAll(until, timeout),
        (None, None, None, Some(id)) => Instruction::Reply(id),
        _ => {
            return Err(
                "of `order`, `to`, `ask` and `reply`, only `to` and `ask` go together".into()
            );
        }
    };
    Ok(Some((instruction, payload.into())))
}

fn until(word: &str) -> Result<Until, &'static str> {
    match word.trim().to_ascii_lowercase().as_str() {
        "first" => Ok(Until::First),
        "majority" => Ok(Until::Majority),
        "all" => Ok(Until::All),
        _ => Err("`ask` is `first`, `majority` or `all`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_in_any_letter_case_and_spacing() {
        let (c, second) = (|| "c".parse().unwrap(), Duration::from_secs(1));
        for (line, instruction) in [
            (r#"{"data":"x"}"#, Instruction::Send),
            (r#" { "data_base64" : "eA==", "order": "Sequencer" } "#, Instruction::Send),
            (r#"{"data":"x","order":" CAUSAL"}"#, Instruction::SendCausal),
            (r#"{"data":"x","to":"c ","order":null}"#, Instruction::SendTo(c())),
            (r#"{"data":"x","to":"c","ask":"all"}"#, Instruction::Ask(c(), DEFAULT_TIMEOUT)),
            (
                r#"{"data":"x","ask":"First","timeout_ms":1000}"#,
                Instruction::AskAll(Until::First, second),
            ),
            (r#"{"data":"x","reply":7}"#, Instruction::Reply(7)),
        ] {
            assert_eq!(
                parse(line.as_bytes(), Order::Sequencer),
                Ok(Some((instruction, "x".into())))
            );
        }
        assert_eq!(parse(b" \t", Order::Sequencer), Ok(None));
    }

    #[test]
    fn a_wrong_line_is_told_what_is_wrong() {
        for (line, hint) in [
            ("hello", "no JSON object"),
            (r#"["x",null,null,null,null,null,null]"#, "no JSON object"),
            (r#"{"data":"x""#, "EOF"),
            (r#"{"data":7}"#, "expected a string"),
            ("{}", "either `data` or"),
            (r#"{"data":"x","data_base64":"eA=="}"#, "either `data` or"),
            (r#"{"data_base64":"?"}"#, "not base64"),
            (r#"{"data":"x","To":"c"}"#, "unknown field `To`"),
            (r#"{"data":"x","to":null}"#, "null, expected a string"),
            (r#"{"data":"x","to":""}"#, "not a name"),
            (r#"{"data":"x","order":"vote"}"#, "`sequencer`"),
            (r#"{"data":"x","order":"causal","to":"c"}"#, "go together"),
            (r#"{"data":"x","ask":"some"}"#, "`majority`"),
            (r#"{"data":"x","timeout_ms":5}"#, "needs `ask`"),
        ] {
            let error = parse(line.as_bytes(), Order::Sequencer).unwrap_err();
            assert!(error.contains(hint), "{line}: {error}");
        }
    }
}
