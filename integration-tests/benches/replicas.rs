//! Commands a second through three replicas of a counter, all on one thread, over loopback.

use std::time::{Duration, Instant};

use ordercast::{Codec, Config, Context, Machine, Order, StateMachine};
use tokio::task::JoinSet;

const SPAN: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);

struct Counter(u64);

impl StateMachine for Counter {
    type Command = u64;
    type Output = u64;
    type Snapshot = u64;

    fn apply(&mut self, amount: u64) -> u64 {
        self.0 += amount;
        self.0
    }

    fn snapshot(&self) -> u64 {
        self.0
    }

    fn restore(&mut self, total: u64) {
        self.0 = total;
    }
}

impl Machine for Counter {
    type Command = u64;
    type Output = u64;
    type Snapshot = u64;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, amount: u64, _: &mut Context<'_>) -> u64 {
        StateMachine::apply(self, amount)
    }

    fn snapshot(&self) -> u64 {
        self.0
    }

    fn restore(&mut self, total: u64) {
        self.0 = total;
    }
}

/// The two handles have the same methods, and no trait in common.
macro_rules! measure {
    ($start:ident, $order:expr) => {{
        let config = |name| Config::new(name, "127.0.0.1:0").order($order);
        let mut replicas = vec![config("a").$start(Counter(0)).await.unwrap()];
        for name in ["b", "c"] {
            let joiner = config(name).join(replicas[0].local_addr());
            replicas.push(joiner.$start(Counter(0)).await.unwrap());
            replicas.last().unwrap().ready().await.unwrap();
        }
        let mut rates = Vec::new();
        for callers in [1, 3_000] {
            let (start, mut tasks) = (Instant::now(), JoinSet::new());
            for replica in replicas.iter().cycle().take(callers).cloned() {
                tasks.spawn(async move {
                    let mut count = 0;
                    while start.elapsed() < SPAN {
                        replica.execute(&1, TIMEOUT).await.unwrap();
                        count += 1;
                    }
                    count
                });
            }
            let count: u64 = tasks.join_all().await.into_iter().sum();
            rates.push(format!("{:.0}", count as f64 / start.elapsed().as_secs_f64()));
        }
        for replica in replicas {
            replica.leave().await.unwrap();
        }
        rates.join(" | ")
    }};
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("| commands a second | 1 caller | 3,000 callers |\n| --- | --- | --- |");
    for order in [Order::Sequencer, Order::Consensus] {
        println!("| `StateMachine`, {order} | {} |", measure!(replicate, order));
        println!("| `Machine`, {order} | {} |", measure!(start_machine, order));
    }
}
