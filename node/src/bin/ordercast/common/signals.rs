//! The signals that end a member, and the one that reloads its credentials.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Failure, Outcome};

const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;

/// SIGINT and SIGTERM. From its creation on, they no longer kill the process.
#[derive(Debug)]
pub(crate) struct Shutdown {
    #[cfg(unix)]
    signals: [Signal; 2],
    #[cfg(windows)]
    signals: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak),
}

impl Shutdown {
    pub(crate) fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        let signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
        #[cfg(windows)]
        let signals = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
        Ok(Self { signals })
    }

    /// Waits for the next such signal. Cancel-safe.
    pub(crate) async fn requested(&mut self) {
        self.next().await;
    }

    /// The number of the next signal.
    async fn next(&mut self) -> u8 {
        #[cfg(unix)]
        let [interrupt, terminate] = &mut self.signals;
        #[cfg(windows)]
        let (interrupt, terminate) = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => SIGINT,
            _ = terminate.recv() => SIGTERM,
        }
    }

    /// Runs `work`, but drops it at a signal, so that it cleans up after itself, and fails.
    pub(crate) async fn interrupts(work: impl Future<Output = Outcome>) -> Outcome {
        let mut shutdown = Self::listen()?;
        tokio::select! {
            biased;
            signal = shutdown.next() => Err(Failure::Interrupted(signal)),
            outcome = work => outcome,
        }
    }
}

/// From now on, SIGHUP calls `act`, and never ends the process.
#[cfg(unix)]
pub(super) fn on_hangup(act: impl Fn() + Send + 'static) -> io::Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            act();
        }
    });
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn on_hangup(_: impl Fn() + Send + 'static) -> io::Result<()> {
    Ok(())
}
