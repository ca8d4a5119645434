use std::error::Error;

use ordercast::{Config, Event, Sender};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

const FOUNDERS: [(&str, &str); 3] =
    [("a", "127.0.0.1:7101"), ("b", "127.0.0.1:7102"), ("c", "127.0.0.1:7103")];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let (_, address) = FOUNDERS.iter().find(|it| it.0 == name).ok_or("give a name: a, b or c")?;
    let config = Config::new(&name, address).group("seats").peers(FOUNDERS);
    let (sender, mut events) = config.start::<String>().await?;
    tokio::spawn(send_lines(sender));

    while let Some(event) = events.recv().await? {
        match event {
            Event::View(view) => println!("{view}"),
            Event::Deliver(message) => println!("{}: {}", message.sender.name, message.payload),
            _ => {}
        }
    }
    Ok(())
}

async fn send_lines(sender: Sender<String>) {
    let mut lines = BufReader::new(stdin()).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Err(error) = sender.send(&line).await {
            println!("not sent: {error}");
        }
    }
    sender.leave();
}
