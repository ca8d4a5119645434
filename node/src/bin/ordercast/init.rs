//! `ordercast init`.

use ordercast::Address;

use crate::common::{Outcome, RemoteFlags, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where the member listens. It has --join, and has found no group
    #[arg(value_name = "ADDR")]
    address: Address,
    /// How many members the group is to have. It is founded only with a majority of them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    expect: Option<u16>,
    #[command(flatten)]
    remote: RemoteFlags,
}

pub(crate) async fn run(args: Args) -> Outcome {
    args.remote.remote(args.address.clone())?.init(args.expect.map(usize::from)).await?;
    print(format_args!("founded a group at {}", args.address))
}
