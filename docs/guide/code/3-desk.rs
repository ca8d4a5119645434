use std::{error::Error, time::Duration};

use ordercast::Replicated;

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
    let command = Command::parse(words).ok_or("that is not a command")?;
    Ok(format!("{:?}", hall.execute(&command, PATIENCE).await?))
}
