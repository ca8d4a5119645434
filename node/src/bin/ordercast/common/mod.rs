//! What the subcommands share: flags, input, output, signals and exit status.

pub(crate) mod cluster;
mod credentials;
pub(crate) mod environment;
pub(crate) mod exporter;
mod failure;
mod flags;
mod input;
mod log;
mod output;
mod progress;
mod signals;

pub(crate) use credentials::{CredentialFlags, RemoteFlags, TlsFlags};
pub(crate) use failure::{Failure, Outcome};
pub(crate) use flags::{MemberFlags, resolve};
pub(crate) use input::{Line, Lines};
pub(crate) use log::Log;
pub(crate) use output::{Data, Output, print};
pub(crate) use progress::show_progress;
pub(crate) use signals::Shutdown;
