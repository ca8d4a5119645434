//! Member processes on free loopback ports, for `demo` and `bench`. Dropping one kills it.

use std::{
    ffi::OsString,
    future::poll_fn,
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    process::Stdio,
    task::Poll,
    time::Duration,
};

use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use super::{Failure, Outcome};

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
    pub(crate) child: Child,
    /// All that it has printed so far.
    pub(crate) log: String,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

/// What `count` founders are called.
pub(crate) fn names(count: usize) -> Vec<String> {
    let name = |index: usize| match count {
        ..=26 => char::from(b'a' + index as u8).to_string(),
        _ => format!("m{index:03}"),
    };
    (0..count).map(name).collect()
}

/// Starts `count` founders, each as this program's `subcommand` with the flags for its name.
pub(crate) fn found(
    subcommand: &str,
    count: usize,
    flags: impl Fn(&str) -> Vec<OsString>,
) -> Outcome<Vec<Process>> {
    found_behind(Ok, subcommand, count, flags)
}

/// The same, where `route` gives the address by which the others reach each member's port.
pub(crate) fn found_behind(
    route: impl Fn(SocketAddr) -> io::Result<SocketAddr>,
    subcommand: &str,
    count: usize,
    flags: impl Fn(&str) -> Vec<OsString>,
) -> Outcome<Vec<Process>> {
    // All are held at once, so that they differ.
    let ports = (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let ports = ports.collect::<Result<Vec<_>, _>>()?;
    let founders = names(count).into_iter().zip(&ports).map(|(name, port)| {
        let address = port.local_addr()?;
        Ok((name, address, route(address)?))
    });
    let founders = founders.collect::<Outcome<Vec<_>>>()?;
    drop(ports);

    let spawn = |(name, address, routed): &(String, SocketAddr, SocketAddr)| {
        let mut command = Command::new(std::env::current_exe()?);
        super::environment::variables().for_each(|name| _ = command.env_remove(name));
        command.args([subcommand, "--log=error", "--name", name, "--listen", &address.to_string()]);
        command.arg("--inherit-hangup");
        command.args((routed != address).then(|| format!("--advertise={routed}")));
        command.args(founders.iter().map(|(name, _, routed)| format!("--peer={name}={routed}")));
        command.args(flags(name)).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (name, stdout) = (name.clone(), BufReader::new(stdout));
        Ok(Process { name, address: *address, child, log: String::new(), stdin, stdout })
    };
    founders.iter().map(spawn).collect()
}

impl Process {
    pub(crate) async fn tell(&mut self, line: &str) -> Outcome {
        let written = self.stdin.write_all(format!("{line}\n").as_bytes()).await;
        written.map_err(|_| self.fault("ended early"))
    }

    /// The next line that it prints.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self, patience: Duration) -> Outcome<T> {
        let start = self.log.len();
        match timeout(patience, self.stdout.read_line(&mut self.log)).await {
            Ok(Ok(1..)) => Ok(serde_json::from_str(&self.log[start..])?),
            Ok(_) => Err(self.fault("ended early")),
            Err(_) => Err(self.fault(&format!("printed nothing for {} s", patience.as_secs()))),
        }
    }

    /// The next event of this type, from a member that runs `ordercast node`.
    pub(crate) async fn next_event(&mut self, kind: &str) -> Outcome<serde_json::Value> {
        loop {
            let event: serde_json::Value = self.next(Duration::from_secs(30)).await?;
            if event["type"] == kind {
                return Ok(event);
            }
        }
    }

    fn fault(&self, what: &str) -> Failure {
        Failure::failed(format!("member {} {what}", self.name))
    }
}

/// The next line of each process. It fails as soon as any ends, since the rest may wait for that one.
pub(crate) async fn next_of_each<T: DeserializeOwned>(
    processes: &mut [Process],
    patience: Duration,
) -> Outcome<Vec<T>> {
    let mut reads: Vec<_> =
        processes.iter_mut().map(|p| (Box::pin(p.next(patience)), None)).collect();
    poll_fn(|cx| {
        for (read, line) in reads.iter_mut().filter(|(_, line)| line.is_none()) {
            if let Poll::Ready(read) = read.as_mut().poll(cx)? {
                *line = Some(read);
            }
        }
        if reads.iter().any(|(_, line)| line.is_none()) {
            return Poll::Pending;
        }
        Poll::Ready(Ok(reads.drain(..).filter_map(|(_, line)| line).collect()))
    })
    .await
}

/// Kills the processes and waits for them, so that none outlives the command.
pub(crate) async fn stop(mut processes: Vec<Process>) {
    // One that has ended already needs no killing.
    processes.iter_mut().for_each(|process| _ = process.child.start_kill());
    for process in &mut processes {
        let _ = process.child.wait().await;
    }
}
