//! A job queue that three processes keep on disk. Each takes jobs from its input, and works on
//! everyone's.
//!
//! In three terminals, run `cargo run --example job_queue -- NAME` with the names a, b and c. Then
//! type a job into any of them. Kill a process while it works, and another takes the job over.

mod queue;

use std::{error::Error, time::Duration};

use ordercast::{CommandError, Config, Order, Replicated};
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    time::{sleep, timeout_at},
};

use self::queue::{Command, Queue, next_job};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

const FOUNDERS: [(&str, &str); 3] =
    [("a", "127.0.0.1:7001"), ("b", "127.0.0.1:7002"), ("c", "127.0.0.1:7003")];
const TERM: Duration = Duration::from_secs(10);

async fn produce(queue: &Replicated<Queue>) -> Outcome {
    let (session, mut lines) = (queue.session(), BufReader::new(stdin()).lines());
    for number in 1.. {
        let Some(work) = lines.next_line().await? else { break };
        let (id, command) = (session.id(number), Command::Enqueue { work });
        // However often and wherever this id is sent, the job is enqueued once.
        let output = loop {
            match queue.execute_once(id, &command, TERM).await {
                Err(CommandError::Busy | CommandError::Unknown(_)) => println!("still trying"),
                outcome => break outcome?,
            }
        };
        println!("{output:?}");
    }
    Ok(())
}

async fn work_on_one(queue: &Replicated<Queue>) -> Outcome {
    let (lease, until) = next_job(queue, TERM).await?;
    println!("working on job {}: {}", lease.job, lease.work);
    timeout_at(until.into(), sleep(Duration::from_secs(3))).await?;
    let complete = Command::Complete { job: lease.job, token: lease.token };
    println!("job {}: {:?}", lease.job, queue.execute(&complete, TERM).await?);
    Ok(())
}

async fn work(queue: &Replicated<Queue>) -> Outcome {
    while queue.ready().await.is_ok() {
        work_on_one(queue).await.unwrap_or_else(|error| println!("gave up a job: {error}"));
    }
    Ok(queue.stopped().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let name = std::env::args().nth(1).unwrap_or_default();
    let (_, address) = FOUNDERS.iter().find(|f| f.0 == name).ok_or("give a name: a, b or c")?;
    let config = Config::new(&name, address).order(Order::Consensus);
    let config = FOUNDERS.iter().fold(config, |config, (name, at)| config.peer(name, at));
    let config = config.data_dir(format!("queue-data/{name}"));
    let queue = config.start_machine(Queue::default()).await?;
    tokio::select! {
        outcome = produce(&queue) => outcome?,
        outcome = work(&queue) => outcome?,
    }
    Ok(queue.leave().await?)
}
