//! `ordercast remove`.

use ordercast::{Address, Name, Remote};

use crate::common::{KeyFlag, Outcome, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The member that is gone for good
    name: Name,
    /// Where any remaining member listens
    #[arg(long, value_name = "ADDR")]
    via: Address,
    #[command(flatten)]
    key: KeyFlag,
}

pub(crate) async fn run(Args { name, via, key }: Args) -> Outcome {
    Remote::new(via, key.load()?).remove(&name).await?;
    print(format_args!("removed {name}"))
}
