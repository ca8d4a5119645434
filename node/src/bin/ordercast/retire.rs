//! `ordercast retire`.

use ordercast::Address;

use crate::common::{Outcome, RemoteFlags, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where the member that is to go listens
    #[arg(value_name = "ADDR")]
    address: Address,
    #[command(flatten)]
    remote: RemoteFlags,
}

pub(crate) async fn run(Args { address, remote }: Args) -> Outcome {
    let name = remote.remote(address)?.retire().await?;
    print(format_args!("retired {name}"))
}
