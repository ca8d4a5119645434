//! Seeded fault campaigns. The first failure is shrunk, printed and drawn.

use std::time::Duration;

use indicatif::ProgressBar;
use ordercast::Bytes;
use ordercast_causal::{Causal, Config, Packet, Reliable};
use ordercast_protocol::{
    Carrier, Group, MAX_MEMBERS, Member, Seat, Start, Time, founding::Policy,
};
use ordercast_sim::group::{self, Action, Boot, Campaign, FixedLayer, Plan, WideCampaign};
use ordercast_sim::{Probe, shrink};
use ordercast_total::consensus::{self, Consensus};
use ordercast_total::{Ballot, Sequenced, Sequencer, Vote};
use serde::Serialize;

use super::{Diagram, Order};
use crate::common::{Failure, Outcome, print};

type Played = Result<group::Outcome, group::Failure>;
type Steps<'a> = &'a [(Duration, Action)];

#[derive(Debug, clap::Args)]
#[group(id = "campaign")]
pub(super) struct Args {
    /// The stacks to run, with commas between [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    order: Vec<Order>,
    /// Run with agreed views, and so with restarts, joins and leaves. Consensus always has them
    #[arg(long)]
    views: bool,
    /// Deliver a message only once every member holds it
    #[arg(long)]
    safe: bool,
    /// How many members there are at the start
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=48))]
    members: u8,
    /// How many more may join, with views or consensus
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=63))]
    joiners: u8,
    /// Let a total order with views, or consensus, start over when its majority has restarted
    #[arg(long)]
    regroup: bool,
    /// The seed to start from
    #[arg(long, default_value_t = 0, conflicts_with = "seed")]
    first_seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Replay this seed alone
    #[arg(long, conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Demand causal order even of a stack that does not promise it, to see a checker at work
    #[arg(long)]
    demand_causal: bool,
    #[command(flatten)]
    diagram: Diagram,
}

pub(super) fn run(args: &Args) -> Outcome {
    let fits = |order: &Order| {
        !args.views || !matches!(order, Order::SequencerOnFifo | Order::VoteOnCausal)
    };
    if let Some(order) = args.order.iter().find(|order| !fits(order)) {
        return Err(Failure::usage(format_args!("{order} runs only without --views")));
    }
    if usize::from(args.members + args.joiners) > MAX_MEMBERS {
        return Err(Failure::usage(format_args!(
            "--members and --joiners make more than the {MAX_MEMBERS} that a group can have"
        )));
    }
    if args.first_seed.checked_add(args.seeds - 1).is_none() {
        return Err(Failure::usage("--first-seed and --seeds reach past the last seed"));
    }
    let all = <Order as clap::ValueEnum>::value_variants().iter().copied().filter(fits).collect();
    let orders = if args.order.is_empty() { &all } else { &args.order };
    if args.diagram.diagram.is_some() && orders.len() > 1 {
        return Err(Failure::usage("a diagram shows one stack: choose it with --order"));
    }
    orders.iter().try_for_each(|&order| Sweep { args, order }.run())
}

struct Sweep<'a> {
    args: &'a Args,
    order: Order,
}

impl Sweep<'_> {
    fn run(&self) -> Outcome {
        let (order, campaign) = (self.order, self.campaign());
        let Args { first_seed, seeds, seed, .. } = *self.args;
        let seeds = seed.map_or(first_seed..=first_seed + (seeds - 1), |seed| seed..=seed);
        let progress = ProgressBar::new(seeds.end() - seeds.start() + 1);
        let (mut deliveries, mut crashes, mut stranded, mut fingerprint) = (0, 0, 0, 0_u64);
        for seed in seeds.clone() {
            let Ok(outcome) = self.play(&campaign, seed, &self.plan(seed)) else {
                progress.finish_and_clear();
                return self.explain(&campaign, seed);
            };
            deliveries += outcome.deliveries;
            crashes += outcome.crashes;
            stranded += u64::from(outcome.stranded);
            fingerprint = fingerprint.rotate_left(1) ^ outcome.fingerprint;
            progress.inc(1);
        }
        progress.finish_and_clear();
        print(format_args!(
            "{order:<17} {} seeds passed: {deliveries} deliveries, {crashes} crashes, \
             {stranded} runs checked for safety only, fingerprint {fingerprint:016x}",
            progress.position()
        ))?;
        if self.args.diagram.diagram.is_some() {
            let seed = *seeds.end();
            let outcome = self.play(&campaign.clone().traced(true), seed, &self.plan(seed))?;
            self.args.diagram.draw(
                outcome.trace.as_ref(),
                &format!("{order}, seed {seed}"),
                &self.lanes(),
            )?;
        }
        Ok(())
    }

    fn explain(&self, campaign: &Campaign, seed: u64) -> Outcome {
        let plan = shrink(self.plan(seed), |plan| self.play(campaign, seed, plan).is_err());
        let Err(failure) = self.play(&campaign.clone().traced(true), seed, &plan) else {
            return Err(Failure::failed(format_args!("seed {seed} failed, but does not replay")));
        };
        print(format_args!("{}: {failure}\nthe shortest schedule found:", self.order))?;
        plan.iter().try_for_each(|(at, action)| print(format_args!("{at:>14.3?}  {action:?}")))?;
        print(failure.transcript.trim_end())?;
        self.args.diagram.draw(
            failure.trace.as_deref(),
            &failure.fault.to_string(),
            &self.lanes(),
        )?;
        Err(Failure::failed(format_args!(
            "{} broke a guarantee: replay it with --seed {seed}",
            self.order
        )))
    }

    fn has_views(&self) -> bool {
        self.args.views || self.order == Order::Consensus
    }

    fn lanes(&self) -> Vec<String> {
        let members = usize::from(self.args.members);
        match self.has_views() {
            true => self.widened(&self.campaign()).names().map(|it| it.to_string()).collect(),
            false => Seat::all(members).map(|seat| seat.me().to_string()).collect(),
        }
    }

    fn campaign(&self) -> Campaign {
        let Self { args, order } = *self;
        Campaign::new(args.members.into())
            .faults_for(Duration::from_secs(if self.has_views() { 20 } else { 2 }))
            .total(!matches!(order, Order::Fifo | Order::Causal))
            .causal(args.demand_causal || !matches!(order, Order::Fifo | Order::SequencerOnFifo))
            .safe(args.safe || order == Order::Consensus)
    }

    fn widened(&self, campaign: &Campaign) -> WideCampaign {
        let regroups = self.args.regroup || matches!(self.order, Order::Fifo | Order::Causal);
        campaign.clone().wide(self.args.joiners.into()).regroups(regroups)
    }

    fn plan(&self, seed: u64) -> Plan {
        let campaign = self.campaign();
        if self.has_views() { self.widened(&campaign).plan(seed) } else { campaign.plan(seed) }
    }

    fn play(&self, campaign: &Campaign, seed: u64, plan: Steps) -> Played {
        // Small buffers, so that short runs fill them.
        let buffer = [2, 16, 4096, 4096][seed as usize % 4];
        let config = Config::default().safe(self.args.safe).buffer(buffer, 2 << 20);
        let views = ordercast_view::Config::default().safe(self.args.safe).stack(config.clone());
        let views = |founding| views.clone().founding(founding);
        let run = Trial { campaign, wide: self.widened(campaign), seed, plan, config };
        match (self.order, self.args.views) {
            (Order::Consensus, _) => {
                let config = consensus::Config::default().retain_bytes(3_000);
                run.group(|founding| config.clone().founding(founding), Consensus::new)
            }
            (Order::Fifo, true) => run.group(views, ordercast_view::fifo),
            (Order::Causal, true) => run.group(views, ordercast_view::causal),
            (Order::Sequencer, true) => run.group(views, ordercast_view::sequencer),
            (Order::Vote, true) => run.group(views, ordercast_view::vote),
            (Order::Fifo, _) => run.fixed(Reliable::new, |it: &Packet<Probe>| {
                label::<Reliable<_>, _>(it, |p| Some(p))
            }),
            (Order::Causal, _) => {
                run.fixed(Causal::new, |it| label::<Causal<_>, _>(it, |p| Some(p)))
            }
            (Order::Sequencer, _) => run.fixed(
                |seat, config| Sequencer::on_causal(seat, config).with_early_delivery(),
                |it| label::<Causal<_>, _>(it, Sequenced::payload),
            ),
            (Order::SequencerOnFifo, _) => run.fixed(
                |seat, config| Sequencer::on_fifo(seat, config).with_early_delivery(),
                |it| label::<Reliable<_>, _>(it, Sequenced::payload),
            ),
            (Order::Vote, _) => {
                run.fixed(Vote::on_fifo, |it| label::<Reliable<_>, _>(it, Ballot::payload))
            }
            (Order::VoteOnCausal, _) => {
                run.fixed(Vote::on_causal, |it| label::<Causal<_>, _>(it, Ballot::payload))
            }
        }
    }
}

struct Trial<'a> {
    campaign: &'a Campaign,
    wide: WideCampaign,
    seed: u64,
    plan: Steps<'a>,
    config: Config,
}

impl Trial<'_> {
    fn group<C, G>(
        &self,
        config: impl Fn(Policy) -> C,
        make: fn(Member, Start, C, u64, Time) -> G,
    ) -> Played
    where
        G: Group<Payload = Bytes, Message: Clone + Serialize>,
    {
        let boot = |it: Boot<G>| make(it.me, it.start, config(it.founding), it.seed, it.now);
        self.wide.play(self.seed, self.plan, boot)
    }

    fn fixed<L: FixedLayer<Message: 'static>>(
        &self,
        make: fn(Seat, Config) -> L,
        label: fn(&L::Message) -> Option<String>,
    ) -> Played {
        self.campaign.play_fixed(
            self.seed,
            self.plan,
            |seat| make(seat, self.config.clone()),
            label,
        )
    }
}

/// Names a packet of the layer `C` for a diagram, by the messages in it. Orders and votes are
/// drawn as control traffic, and acknowledgements not at all.
pub(super) fn label<C: Carrier, T: ToString>(
    packet: &C::Message,
    message: fn(&C::Payload) -> Option<&T>,
) -> Option<String> {
    C::payloads(packet).next()?;
    let names =
        C::payloads(packet).filter_map(|(_, payload)| message(payload).map(ToString::to_string));
    Some(names.reduce(|all, name| all + " " + &name).unwrap_or_else(|| "control".to_owned()))
}
