//! The signals that end a member, and the one that reloads its keys.

use std::{io, path::PathBuf};

use ordercast::Keyring;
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

/// From now on, SIGHUP reads the keys again if there are any, and never ends the process.
#[cfg(unix)]
pub(super) fn reload_on_hangup(keys: Option<(Keyring, PathBuf)>) -> io::Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            let Some((keys, path)) = &keys else {
                tracing::info!("ignoring SIGHUP, since there is no key file to read again");
                continue;
            };
            match Keyring::load(path) {
                Ok(loaded) => {
                    keys.replace(&loaded);
                    tracing::info!("reloaded the keys from {}", path.display());
                }
                Err(error) => tracing::error!("keeping the old keys: {error}"),
            }
        }
    });
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn reload_on_hangup(_: Option<(Keyring, PathBuf)>) -> io::Result<()> {
    Ok(())
}
