use std::error::Error;

use ordercast::{Config, Order};
use seats::{desk, hall::Hall};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

const FOUNDERS: [(&str, &str); 3] =
    [("a", "127.0.0.1:7101"), ("b", "127.0.0.1:7102"), ("c", "127.0.0.1:7103")];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let (_, address) = FOUNDERS.iter().find(|it| it.0 == name).ok_or("give a name: a, b or c")?;
    let config = Config::new(&name, address).group("seats").order(Order::Consensus).peers(FOUNDERS);
    let config = config.data_dir(format!("data/{name}"));
    let hall = config.start_machine(Hall::default()).await?;
    hall.ready().await?;
    println!("ready");

    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        println!("{}", desk::answer(&hall, &line).await);
    }
    Ok(hall.leave().await?)
}
