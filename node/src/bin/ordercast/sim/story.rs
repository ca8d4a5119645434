//! Short scripted runs of three members, stepped by hand.

use std::time::Duration;

use ordercast_causal::{Causal, Config, Reliable};
use ordercast_protocol::{Broadcast, Event, MemberId, Seat};
use ordercast_sim::{Mark, Network, Sim};
use ordercast_total::{Ballot, Sequenced, Sequencer, Vote};

use super::campaign::label;
use super::{Diagram, Order};
use crate::common::{Failure, Outcome, print};

type Text = &'static str;

const S: MemberId = MemberId(0);
const A: MemberId = MemberId(1);
const B: MemberId = MemberId(2);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The stack to run
    #[arg(long, default_value_t = Order::Sequencer, ignore_case = true)]
    order: Order,
    #[command(flatten)]
    diagram: Diagram,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Story {
    QuestionAnswer,
    Withdrawals,
}

pub(super) fn run(story: Story, args: &Args) -> Outcome {
    match args.order {
        Order::Fifo => {
            tell(story, args, Reliable::new, |it| label::<Reliable<Text>, _>(it, |p| Some(p)))
        }
        Order::Causal => {
            tell(story, args, Causal::new, |it| label::<Causal<Text>, _>(it, |p| Some(p)))
        }
        Order::Sequencer => tell(
            story,
            args,
            |seat, config| Sequencer::on_causal(seat, config).with_early_delivery(),
            |it| label::<Causal<_>, _>(it, Sequenced::payload),
        ),
        Order::SequencerOnFifo => tell(
            story,
            args,
            |seat, config| Sequencer::on_fifo(seat, config).with_early_delivery(),
            |it| label::<Reliable<_>, _>(it, Sequenced::payload),
        ),
        Order::Vote => tell(
            story,
            args,
            |seat, config| Vote::on_fifo(seat, config).with_early_delivery(),
            |it| label::<Reliable<_>, _>(it, Ballot::payload),
        ),
        order => Err(Failure::usage(format_args!("{order} runs only in a campaign"))),
    }
}

fn tell<L>(
    story: Story,
    args: &Args,
    make: fn(Seat, Config) -> L,
    label: fn(&L::Message) -> Option<String>,
) -> Outcome
where
    L: Broadcast<Peer = MemberId, Sender = MemberId, Payload = Text, Message: Clone + 'static>,
{
    let mut stage = Stage { sim: Sim::new(0, Network::default()), logs: Default::default() };
    stage.sim.record(label);
    Seat::all(3).for_each(|seat| stage.sim.add(seat.me(), make(seat, Config::default())));
    stage.sim.hold_all();
    match story {
        Story::QuestionAnswer => {
            stage.send(A, "question");
            stage.pass(A, B);
            stage.send(B, "answer");
            [(B, A), (B, S), (A, S)].into_iter().for_each(|(from, to)| stage.pass(from, to));
        }
        Story::Withdrawals => {
            stage.send(A, "-800");
            stage.send(B, "-500");
            [(A, S), (B, A), (A, B), (B, S)]
                .into_iter()
                .for_each(|(from, to)| stage.pass(from, to));
        }
    }
    stage.sim.release_all();
    stage.wait(Duration::from_secs(1));

    let has_sequencer = matches!(args.order, Order::Sequencer | Order::SequencerOnFifo);
    let lanes = [if has_sequencer { "sequencer" } else { "c" }, "a", "b"];
    for (lane, log) in lanes.iter().zip(&stage.logs) {
        print(format_args!("{lane:>9} delivers {}", log.join(", ")))?;
    }
    let agreed = stage.logs.iter().all(|log| *log == stage.logs[0]);
    let ending = if agreed {
        format!("all deliver {}", stage.logs[0].join(", then "))
    } else {
        "members differ".to_owned()
    };
    args.diagram.draw(stage.sim.trace(), &format!("{}: {ending}", args.order), &lanes)
}

struct Stage<L: Broadcast> {
    sim: Sim<L>,
    logs: [Vec<Text>; 3],
}

impl<L> Stage<L>
where
    L: Broadcast<Peer = MemberId, Sender = MemberId, Payload = Text, Message: Clone>,
{
    /// Far shorter than any timer, so that only the script moves packets.
    const BEAT: Duration = Duration::from_micros(10);

    fn send(&mut self, member: MemberId, text: Text) {
        self.sim.note(&member, Mark::Send, text);
        self.sim.with(&member, |layer, _| layer.broadcast(text).expect("the buffer is empty"));
        self.wait(Self::BEAT);
    }

    fn pass(&mut self, from: MemberId, to: MemberId) {
        self.sim.take(&from, &to).into_iter().for_each(|packet| self.sim.deliver(packet));
        self.wait(Self::BEAT);
    }

    fn wait(&mut self, span: Duration) {
        let (deadline, mut events) = (self.sim.now() + span, Vec::new());
        while let Some(member) = self
            .sim
            .step(deadline, |_, layer, _| events.extend(std::iter::from_fn(|| layer.poll_event())))
        {
            for event in events.drain(..) {
                match event {
                    Event::Deliver(next) => {
                        self.sim.note(&member, Mark::Deliver, next.payload);
                        self.logs[member.index()].push(next.payload);
                    }
                    // Only the sight that leads to the answer matters to the story.
                    Event::Early(next) if member == B && next.payload == "question" => {
                        self.sim.note(&member, Mark::Early, next.payload)
                    }
                    _ => {}
                }
            }
        }
    }
}
