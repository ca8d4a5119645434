use std::{error::Error, time::Duration};

use ordercast::{Config, Event, Order, SendError};

const FOUNDERS: [(&str, &str); 3] =
    [("a", "127.0.0.1:7101"), ("b", "127.0.0.1:7102"), ("c", "127.0.0.1:7103")];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let order: Order = std::env::args().nth(2).ok_or("give a name and an order")?.parse()?;
    let (_, address) = FOUNDERS.iter().find(|it| it.0 == name).ok_or("give a name: a, b or c")?;
    let config = Config::new(&name, address).group("seats").order(order).peers(FOUNDERS);
    let (sender, mut events) = config.start::<String>().await?;

    // Each desk has a rush of a thousand customers.
    tokio::spawn(async move {
        for number in 0..1000 {
            sender.send(&format!("customer {number} at {name}")).await?;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok::<(), SendError>(())
    });

    // Each request that is delivered gets the next seat.
    let mut chart = Vec::new();
    while let Some(event) = events.recv().await? {
        if let Event::Deliver(request) = event {
            chart.push(request.payload);
            if chart.len() == 3000 {
                let hash = ordercast::digest(&chart).unwrap_or_default();
                println!("3000 seats are sold, and the chart's hash is {hash:016x}");
            }
        }
    }
    Ok(())
}
