use std::{env, error::Error, io, process::ExitCode};

use ordercast::{Config, Keyring, Order, Replicated};
use seats::{desk, hall::Hall};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("seats: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let setting = |name: &str| env::var(name).map_err(|_| format!("set {name}"));
    let mut config = Config::new(setting("SEATS_NAME")?, setting("SEATS_LISTEN")?)
        .group("seats")
        .order(Order::Consensus)
        .keys(Keyring::load(setting("SEATS_KEY_FILE")?)?)
        .data_dir(setting("SEATS_DATA_DIR")?);
    for address in setting("SEATS_JOIN")?.split(',') {
        config = config.join(address);
    }
    let callers = TcpListener::bind(setting("SEATS_DESK")?).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let hall = config.start_machine(Hall::default()).await?;

    loop {
        tokio::select! {
            caller = callers.accept() => {
                tokio::spawn(attend(hall.clone(), caller?.0));
            }
            _ = terminate.recv() => return Ok(hall.leave().await?),
            outcome = hall.stopped() => return Ok(outcome?),
        }
    }
}

async fn attend(hall: Replicated<Hall>, caller: TcpStream) -> io::Result<()> {
    let (reader, mut writer) = caller.into_split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let answer = match line.trim() {
            "ready" => match hall.readiness().await {
                Ok(()) => "yes".into(),
                Err(not_ready) => format!("no: {}", not_ready.reason),
            },
            line => desk::answer(&hall, line).await,
        };
        writer.write_all(format!("{answer}\n").as_bytes()).await?;
    }
    Ok(())
}
