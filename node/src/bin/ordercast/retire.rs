//! `ordercast retire`.

use ordercast::{Address, Remote};

use crate::common::{KeyFlag, Outcome, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where the member that is to go listens
    #[arg(value_name = "ADDR")]
    address: Address,
    #[command(flatten)]
    key: KeyFlag,
}

pub(crate) async fn run(Args { address, key }: Args) -> Outcome {
    let name = Remote::new(address, key.load()?).retire().await?;
    print(format_args!("retired {name}"))
}
