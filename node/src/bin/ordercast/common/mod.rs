//! What the subcommands share: flags, input, output, signals and exit status.
#![allow(dead_code, unused_imports)]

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
