//! A bank that three processes keep, and that survives `kill -9` of any or all of them.
//!
//! In three terminals, run `cargo run --example bank -- NAME` with the names a, b and c. Then type
//! `deposit ann 100`, `withdraw ann 30` or `balance ann` into any of them.

use std::{collections::BTreeMap, error::Error, time::Duration};

use ordercast::{Config, Order, Replica, StateMachine};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

const FOUNDERS: [(&str, &str); 3] =
    [("a", "127.0.0.1:7001"), ("b", "127.0.0.1:7002"), ("c", "127.0.0.1:7003")];
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Bank(BTreeMap<String, u64>);

#[derive(Serialize, Deserialize)]
enum Command {
    Deposit(String, u64),
    Withdraw(String, u64),
}

impl StateMachine for Bank {
    type Command = Command;
    /// The new balance, or `None` if the bank refuses.
    type Output = Option<u64>;
    type Snapshot = BTreeMap<String, u64>;

    fn apply(&mut self, command: Command) -> Option<u64> {
        let (balance, account) = match command {
            Command::Deposit(account, sum) => (self.balance(&account).checked_add(sum)?, account),
            Command::Withdraw(account, sum) => (self.balance(&account).checked_sub(sum)?, account),
        };
        self.0.insert(account, balance);
        Some(balance)
    }

    fn snapshot(&self) -> Self::Snapshot {
        self.0.clone()
    }

    fn restore(&mut self, accounts: Self::Snapshot) {
        self.0 = accounts;
    }
}

impl Bank {
    fn balance(&self, account: &str) -> u64 {
        self.0.get(account).copied().unwrap_or(0)
    }
}

async fn serve(bank: &Replica<Bank>, line: &str) -> Result<u64, Box<dyn Error>> {
    let command = match line.to_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
        ["deposit", account, sum] => Command::Deposit(account.into(), sum.parse()?),
        ["withdraw", account, sum] => Command::Withdraw(account.into(), sum.parse()?),
        ["balance", account] => {
            // Without the barrier, this copy might not have seen what another has confirmed.
            tokio::time::timeout(PATIENCE, bank.barrier()).await??;
            return Ok(bank.read(|bank| bank.balance(account)));
        }
        _ => return Err("say deposit NAME SUM, withdraw NAME SUM, or balance NAME".into()),
    };
    Ok(bank.execute(&command, PATIENCE).await?.ok_or("refused")?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let (_, address) = FOUNDERS.iter().find(|f| f.0 == name).ok_or("give a name: a, b or c")?;
    let config = Config::new(&name, address).order(Order::Consensus);
    let config = FOUNDERS.iter().fold(config, |config, (name, at)| config.peer(name, at));
    let bank = config.data_dir(format!("bank-data/{name}")).replicate(Bank::default()).await?;

    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match serve(&bank, &line).await {
            Ok(balance) => println!("balance {balance}"),
            Err(error) => println!("{error}"),
        }
    }
    Ok(bank.leave().await?)
}
