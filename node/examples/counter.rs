//! Three web servers count requests by gossip. Each would be a process of its own.

use ordercast::{
    Name,
    gossip::{Config, crdt::GCounter},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (first, _) = Config::new("a", "127.0.0.1:0").start::<GCounter<Name>>().await?;
    let mut servers = vec![first.clone()];
    for name in ["b", "c"] {
        servers.push(Config::new(name, "127.0.0.1:0").seed(first.local_addr()).start().await?.0);
    }

    for server in servers.iter().cycle().take(300) {
        server.update("/home", |requests, writer| requests.add(writer, 1)).await?;
    }

    for server in &servers {
        while server.read("/home", GCounter::value) != Some(300) {
            server.next_change().await?;
        }
        println!("{} has counted all 300 requests", server.local_addr());
    }
    Ok(())
}
