use std::{error::Error, time::Duration};

use ordercast::{CommandError, CommandId, Replicated};

use super::hall::{Command, Hall};

const PATIENCE: Duration = Duration::from_secs(5);

/// Answers one line from a caller.
pub async fn answer(hall: &Replicated<Hall>, line: &str) -> String {
    let words: Vec<&str> = line.split_whitespace().collect();
    serve(hall, &words).await.unwrap_or_else(|error| format!("error: {error}"))
}

async fn serve(hall: &Replicated<Hall>, words: &[&str]) -> Result<String, Box<dyn Error>> {
    if words == ["list"] {
        tokio::time::timeout(PATIENCE, hall.barrier()).await??;
        return Ok(hall.read(|hall| format!("{:?}", hall.sold)));
    }
    if words == ["session"] {
        return Ok(hall.session().id(1).to_string());
    }

    // A line may begin with an id that its caller has chosen.
    let id: Option<CommandId> = words.first().and_then(|word| word.parse().ok());
    let words = if id.is_some() { &words[1..] } else { words };
    let command = Command::parse(words).ok_or("that is not a command")?;
    let outcome = match id {
        Some(id) => hall.execute_once(id, &command, PATIENCE).await,
        None => hall.execute(&command, PATIENCE).await,
    };
    Ok(match outcome {
        Ok(output) => format!("{output:?}"),
        Err(CommandError::Busy | CommandError::Closed) => {
            "not sent: try the same line again".into()
        }
        Err(CommandError::Unknown(id)) => format!("unknown: try `{id} {}`", words.join(" ")),
        Err(error) => return Err(error.into()),
    })
}
