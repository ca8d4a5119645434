//! `ordercast transfer`, `promote` and `demote`.

use ordercast::{Address, Name};

use crate::common::{Outcome, RemoteFlags, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The member in question
    name: Name,
    /// Where any member listens
    #[arg(long, value_name = "ADDR")]
    via: Address,
    #[command(flatten)]
    remote: RemoteFlags,
}

pub(crate) async fn transfer(Args { name, via, remote }: Args) -> Outcome {
    remote.remote(via)?.transfer(&name).await?;
    print(format_args!("{name} leads"))
}

pub(crate) async fn promote(Args { name, via, remote }: Args) -> Outcome {
    remote.remote(via)?.promote(&name).await?;
    print(format_args!("{name} votes"))
}

pub(crate) async fn demote(Args { name, via, remote }: Args) -> Outcome {
    remote.remote(via)?.demote(&name).await?;
    print(format_args!("{name} observes"))
}
