//! `ordercast backup`.

use std::path::PathBuf;

use ordercast::{Address, Backup};

use crate::common::{Outcome, RemoteFlags, Shutdown, print, show_progress};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to save the backup. An existing file is replaced only once the new one is whole
    file: PathBuf,
    /// Where any member with a data directory listens
    #[arg(long, value_name = "ADDR")]
    via: Address,
    #[command(flatten)]
    remote: RemoteFlags,
}

pub(crate) async fn run(Args { file, via, remote }: Args) -> Outcome {
    Shutdown::interrupts(async {
        let Backup { group, last_position, .. } =
            remote.remote(via)?.backup(&file, show_progress()).await?;
        let file = file.display();
        print(format_args!("wrote {file}: the group {group}, up to position {last_position}"))
    })
    .await
}
