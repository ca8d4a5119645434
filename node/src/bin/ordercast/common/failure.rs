//! How a subcommand ends early, and the exit status for it.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// Exit status 1. `?` turns any error into this.
    Failed(String),
    /// Exit status 2.
    Usage(String),
    /// Exit status 128 plus the number of this signal, as a shell reports it.
    Interrupted(u8),
    /// Whoever read standard output has seen enough. That is no fault.
    OutputClosed,
}

impl Failure {
    pub(crate) fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    /// A failed write to standard output.
    pub(crate) fn output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Failed(format!("cannot write to standard output: {error}")),
        }
    }

    pub(crate) fn report(self, mut log: impl Write) -> ExitCode {
        let (status, message) = match self {
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
            Self::Interrupted(signal) => (128 + signal, "interrupted".to_owned()),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        // If standard error is closed too, the status is all that can be said.
        let _ = log.write_all(format!("error: {message}\n").as_bytes());
        ExitCode::from(status)
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::failed(error)
    }
}
