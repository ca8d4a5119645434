//! What the subcommands share: flags, input, output, signals and exit status.

pub(crate) mod cluster;
mod exporter;
mod failure;
mod flags;
mod input;
mod output;
mod signals;

pub(crate) use failure::{Failure, Outcome};
pub(crate) use flags::{KeyFlag, MemberFlags};
pub(crate) use input::{Line, Lines};
pub(crate) use output::{Data, Output, print};
pub(crate) use signals::Shutdown;
