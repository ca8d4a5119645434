//! The file that keeps a member from starting on a state which its group has found to be wrong.
//!
//! A supervisor restarts a member that has stopped. Without this file, the member would serve that
//! state again, and hand it to joiners, until its next comparison.

use std::{fmt::Display, io::Write, path::Path};

use super::{StoreFault, directory::publish};

/// Only its presence counts. Its text is for the operator.
const NAME: &str = "diverged";

/// This blocks.
pub(crate) fn mark(directory: &Path, cause: &impl Display) -> Result<(), StoreFault> {
    publish(directory, NAME, |mut file| {
        Ok(writeln!(file, "{cause}").and_then(|()| file.sync_all())?)
    })
}

pub(super) fn is_marked(directory: &Path) -> Result<bool, StoreFault> {
    Ok(directory.join(NAME).try_exists()?)
}

pub(super) fn refuse_if_marked(directory: &Path) -> Result<(), StoreFault> {
    if is_marked(directory)? { Err(StoreFault::Diverged) } else { Ok(()) }
}
