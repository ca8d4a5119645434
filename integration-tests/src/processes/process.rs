//! One member process, and the pipes to it.

use std::{
    collections::HashMap,
    fs::File,
    io,
    path::Path,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{mpsc, oneshot},
};

use super::{
    calls::{Reply, Request},
    member::{PROCESS_VARIABLE, Settings},
};

/// Puts requests to a process.
#[derive(Clone)]
pub(super) struct Pipe(mpsc::Sender<(Request, oneshot::Sender<Reply>)>);

impl Pipe {
    /// Gives `None` if the process ends first.
    pub(super) async fn ask(&self, request: Request) -> Option<Reply> {
        self.post(request).await?.await.ok()
    }

    /// Sends a request, and does not wait for the reply.
    pub(super) async fn post(&self, request: Request) -> Option<oneshot::Receiver<Reply>> {
        let (asker, reply) = oneshot::channel();
        self.0.send((request, asker)).await.ok().map(|()| reply)
    }

    /// Resolves once the process has ended.
    pub(super) async fn closed(self) {
        self.0.closed().await;
    }

    fn open(mut input: ChildStdin, output: ChildStdout) -> Self {
        let (pipe, mut requests) = mpsc::channel::<(Request, oneshot::Sender<Reply>)>(16);
        tokio::spawn(async move {
            let (mut replies, mut askers, mut id) =
                (BufReader::new(output).lines(), HashMap::new(), 0);
            loop {
                tokio::select! {
                    Some((request, asker)) = requests.recv() => {
                        id += 1u64;
                        askers.insert(id, asker);
                        // If the process has ended, so will its output.
                        let line = format!("{}\n", serde_json::json!((id, request)));
                        let _ = input.write_all(line.as_bytes()).await;
                    }
                    line = replies.next_line() => {
                        let Ok(Some(line)) = line else { break };
                        // A kill may cut the last line short.
                        let Ok((id, reply)) = serde_json::from_str(&line) else { break };
                        let _ = askers.remove(&id).expect("one reply a request").send(reply);
                    }
                }
            }
        });
        Self(pipe)
    }
}

/// Dropping it kills the process.
pub(super) struct Process {
    pub(super) number: usize,
    pub(super) pipe: Pipe,
    child: Child,
}

impl Process {
    pub(super) fn start(
        program: &Path,
        settings: &Settings,
        number: usize,
        log: File,
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        command.arg("member").arg(serde_json::to_string(settings)?);
        command.env(PROCESS_VARIABLE, number.to_string()).kill_on_drop(true);
        // The system hangs up on a whole process group that is orphaned with a frozen member. This
        // way that ends a member that the campaign left behind, and never the campaign.
        command.process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok(Self { number, pipe: Pipe::open(input, output), child })
    }

    /// There is none once the process has been waited for, so no signal can reach a stranger.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.try_into().ok()?)
    }

    pub(super) fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(self.pid().map_or(Ok(()), |pid| kill_process(pid, signal))?)
    }

    pub(super) fn is_frozen(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.pid().is_some_and(|pid| matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_))))
    }

    pub(super) fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }
}
