//! `ordercast keygen`.

use std::path::PathBuf;

use ordercast::Keyring;

use crate::common::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to write the key. An existing file is never overwritten
    file: PathBuf,
}

pub(crate) fn run(Args { file }: &Args) -> Outcome {
    Keyring::create(file)?;
    tracing::info!("wrote a key to {}: give it to every member as --key-file", file.display());
    Ok(())
}
