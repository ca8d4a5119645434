//! `ordercast remove`.

use ordercast::{Address, Name};

use crate::common::{Outcome, RemoteFlags, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The member that is gone for good
    name: Name,
    /// Where any remaining member listens
    #[arg(long, value_name = "ADDR")]
    via: Address,
    #[command(flatten)]
    remote: RemoteFlags,
}

pub(crate) async fn run(Args { name, via, remote }: Args) -> Outcome {
    remote.remote(via)?.remove(&name).await?;
    print(format_args!("removed {name}"))
}
