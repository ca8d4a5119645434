//! The flags that describe an ordered member.

use std::{path::PathBuf, time::Duration};

use ordercast::{
    Address, Config, EndpointConfig, Keyring, Level, Name, Order, Receiver, Sender, StartError, Tls,
};

use crate::common::{Failure, MemberFlags, Outcome, TlsFlags};

#[derive(Debug, clap::Args)]
pub(crate) struct NodeFlags {
    #[command(flatten)]
    pub(crate) member: MemberFlags,
    #[command(flatten)]
    tls: TlsFlags,
    /// Only certificates with this DNS name may do more than ask for the status. May be repeated
    #[arg(long = "operator", value_name = "NAME", requires = "tls_ca")]
    operators: Vec<String>,
    /// fifo, causal, sequencer, vote or consensus
    #[arg(long, default_value_t)]
    pub(crate) order: Order,
    /// Deliver a message only once every member holds it and its order
    #[arg(long)]
    pub(crate) safe: bool,
    /// A founder of the group. Repeat it for each; listing oneself is allowed
    #[arg(long = "peer", value_name = "NAME=ADDR", value_parser = founder)]
    pub(crate) peers: Vec<(Name, Address)>,
    /// Enter the group through this address, which may list any members or none yet. May be repeated
    #[arg(long, value_name = "ADDR", conflicts_with = "peers")]
    join: Vec<Address>,
    /// Consensus: deliver and send, but never vote or lead. Nobody waits for an observer
    #[arg(long)]
    observer: bool,
    /// Consensus: give the vote of a member that has been silent for so long to an observer
    #[arg(long, value_name = "MILLISECONDS")]
    heal_after_ms: Option<u64>,
    /// Never found a group: use the --peer list only as addresses to join through
    #[arg(long)]
    no_found: bool,
    /// Found a group only if this file does not exist, and create it once there is a group
    #[arg(long, value_name = "FILE")]
    found_once: Option<PathBuf>,
    /// Total orders in memory: start over from the best survivor if a majority has restarted
    #[arg(long)]
    regroup: bool,
    /// Send no more input once a line is unconfirmed, so that no later line follows a lost one
    #[arg(long)]
    stop_at_gap: bool,
    /// The longest message. All members must have the same limit
    #[arg(long, value_name = "N", default_value_t = Config::DEFAULT_MAX_MESSAGE_BYTES)]
    pub(crate) max_message_bytes: usize,
    /// How long a member may be silent before the others go on without it [default: 2000]
    #[arg(long, value_name = "MILLISECONDS")]
    failure_timeout_ms: Option<u64>,
    /// Keep the group at or below this level, so that its members can go back to an older release
    #[arg(long, value_name = "LEVEL")]
    hold_level: Option<u16>,
    /// Consensus: how much log is kept for catching up [default: 1 GiB on disk, 8 MiB in memory]
    #[arg(long, value_name = "N")]
    retain_bytes: Option<u64>,
    /// Consensus: skip the messages up to and including this position
    #[arg(long, value_name = "POSITION")]
    pub(crate) after: Option<u64>,
}

fn founder(text: &str) -> Result<(Name, Address), Box<dyn std::error::Error + Send + Sync>> {
    let (name, address) = text.split_once('=').ok_or("write it as NAME=host:port")?;
    Ok((name.trim().parse()?, address.parse()?))
}

impl NodeFlags {
    /// See [`MemberFlags::prepare`].
    pub(super) async fn prepare(&self) -> Outcome<(Option<Keyring>, Option<Tls>)> {
        self.member.prepare(&self.tls).await
    }

    pub(super) async fn start_with<T>(
        &self,
        (keys, tls): (Option<Keyring>, Option<Tls>),
    ) -> Outcome<(Sender<T>, Receiver<T>)> {
        let member = &self.member;
        let mut config = Config::new(&member.name, &member.listen)
            .group(&member.group)
            .insecure(member.insecure);
        config = member.advertise.iter().fold(config, Config::advertise);
        config = self.operators.iter().fold(config, Config::operator);
        config = keys.into_iter().fold(config, Config::keys);
        config = tls.into_iter().fold(config, Config::tls);
        self.apply(config, member.data_dir.clone()).start().await.map_err(|error| match error {
            StartError::Settings(_) | StartError::Exposed(_) => Failure::usage(error),
            _ => error.into(),
        })
    }

    /// The settings for `count` groups on one endpoint on loopback. The first is the one that the flags name.
    pub(crate) async fn groups(&self, count: u16) -> Outcome<Vec<Config>> {
        let (member, (keys, tls)) = (&self.member, self.prepare().await?);
        let mut endpoint = EndpointConfig::new(&member.name, &member.listen);
        endpoint = member.advertise.iter().fold(endpoint, EndpointConfig::advertise);
        endpoint = keys.into_iter().fold(endpoint, EndpointConfig::keys);
        let endpoint = tls.into_iter().fold(endpoint, EndpointConfig::tls).bind().await?;
        let others = (1..count).map(|number| format!("{}-{number}", member.group));
        let config = |name: String| {
            let directory = member.data_dir.as_ref().map(|it| it.join(&name));
            self.apply(endpoint.group(name), directory)
        };
        Ok([member.group.to_string()].into_iter().chain(others).map(config).collect())
    }

    /// Adds the settings that are the group's, and not its endpoint's.
    fn apply(&self, config: Config, data_dir: Option<PathBuf>) -> Config {
        let mut config = config
            .order(self.order)
            .safe(self.safe)
            .never_found(self.no_found)
            .observer(self.observer)
            .leader_events(true)
            .regroup(self.regroup)
            .stop_at_gap(self.stop_at_gap)
            .stateless()
            .max_message_bytes(self.max_message_bytes);
        config = config.peers(self.peers.clone());
        config = self.join.iter().fold(config, Config::join);
        config = self.found_once.iter().fold(config, Config::found_once);
        config = self
            .failure_timeout_ms
            .map(Duration::from_millis)
            .into_iter()
            .fold(config, Config::failure_timeout);
        config = self.hold_level.map(Level).into_iter().fold(config, Config::hold_level);
        config = self.retain_bytes.into_iter().fold(config, Config::retain_bytes);
        config = self.after.into_iter().fold(config, Config::resume_after);
        config = self
            .heal_after_ms
            .map(Duration::from_millis)
            .into_iter()
            .fold(config, Config::heal_after);
        match data_dir {
            Some(directory) if self.order == Order::Consensus => {
                config = config.data_dir(directory)
            }
            Some(_) => {
                tracing::warn!("--data-dir is unused: only --order consensus stores anything")
            }
            None => {}
        }
        config
    }
}
