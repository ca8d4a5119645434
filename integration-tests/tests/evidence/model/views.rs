//! One whole view change of the real `Views`: heartbeats, flush, agreement and installation.

use std::{fmt::Debug, hash::Hash, time::Duration};

use bytes::Bytes;
use ordercast_protocol::{Event, Group, Incarnation, Level, Member, Name, Start, Time, View};
use ordercast_view::Config;

use super::{
    Goal, System,
    explorer::verify,
    hash,
    log::{Log, Promises},
};

/// Member 0 is the sequencer. It sends its messages, and crashes.
const SURVIVORS: [usize; 2] = [1, 2];

#[derive(Debug, Clone)]
struct Process<G> {
    index: usize,
    layer: G,
    log: Log,
    /// Each view, and how many messages were delivered before it.
    views: Vec<(View, usize)>,
    now: Time,
    knows_of_crash: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Call {
    Send,
    /// The driver finds that member 0 is gone.
    Refused,
}

struct Change<G> {
    make: fn(Member, Start, Config, u64, Time) -> G,
    sends: [u8; 3],
    /// Whether the survivors' messages ask for causal order only.
    is_mixed: bool,
}

fn name(index: usize) -> Name {
    index.to_string().parse().unwrap()
}

fn index(name: &Name) -> usize {
    name.as_str().parse().unwrap()
}

fn judge<G>(group: &[&Process<G>], must_be_finished: bool) -> Result<(), String> {
    let promises = Promises { causal: true, uniform: false, survivors: SURVIVORS.into() };
    promises.check(&Vec::from_iter(group.iter().map(|it| &it.log)), must_be_finished)?;
    match SURVIVORS.map(|survivor| group[survivor].views.get(1)) {
        [Some(one), Some(other)] if one != other => Err(format!("{one:?} is not {other:?}")),
        [None, _] | [_, None] if must_be_finished => Err("the view never changes".into()),
        _ => Ok(()),
    }
}

impl<G> System for Change<G>
where
    G: Group<Payload = Bytes> + Clone + Debug + Send + Sync + 'static,
    G::Message: Clone + Debug + Hash + Send + Sync,
{
    type Member = Process<G>;
    type Message = G::Message;
    type Call = Call;

    const REPEATS: bool = false;

    fn start(&self) -> Vec<Process<G>> {
        let level = if self.is_mixed { Level::SECOND } else { Level::FIRST };
        let process = |index| {
            let (seed, now) = (index as u64, Time::ZERO);
            let me = Member::new(name(index), Incarnation(seed), "");
            let start = Start::Found((0..3).map(name).collect());
            let layer = (self.make)(me, start, Config::default().highest_level(level), seed, now);
            Process { index, layer, log: Log::default(), views: vec![], now, knows_of_crash: false }
        };
        let mut group: Vec<_> = (0..3).map(process).collect();
        self.settle(&mut group, &[0, 1, 2]);
        assert!(group.iter().all(|it| it.layer.level() == level && it.views.len() == 1));
        (0..self.sends[0]).for_each(|_| self.call(&mut group[0], &Call::Send));
        group
    }

    /// `Views` holds a random generator and a consensus engine, which have no `Hash`.
    fn fingerprint(process: &Process<G>) -> u64 {
        hash(format!("{process:?}"))
    }

    fn calls(&self, group: &[&Process<G>]) -> Vec<(usize, Call)> {
        let of_survivor = |index: usize| {
            let send = (group[index].log.sent() < self.sends[index]).then_some(Call::Send);
            let refused = (!group[index].knows_of_crash).then_some(Call::Refused);
            [send, refused].into_iter().flatten().map(move |call| (index, call))
        };
        SURVIVORS.into_iter().flat_map(of_survivor).collect()
    }

    fn call(&self, process: &mut Process<G>, call: &Call) {
        if *call == Call::Refused {
            process.knows_of_crash = true;
            return process.layer.handle_refused(process.now, &name(0));
        }
        let is_causal_only = self.is_mixed && process.index > 0;
        let broadcast = if is_causal_only { G::broadcast_causal_only } else { G::broadcast };
        if broadcast(&mut process.layer, vec![process.log.sent() + 1].into()).is_ok() {
            process.log.note_sent();
        }
    }

    fn receive(&self, process: &mut Process<G>, from: usize, message: G::Message) {
        process.layer.handle_message(process.now, name(from), message).unwrap();
    }

    fn transmit(&self, process: &mut Process<G>) -> Vec<(usize, G::Message)> {
        let Process { layer, log, views, .. } = process;
        let mut sent = Vec::from_iter(std::iter::from_fn(|| layer.poll_transmit(process.now)));
        while let Some(event) = layer.poll_event() {
            match event {
                Event::Deliver(it) => {
                    log.note_delivered((index(&it.sender.name) as u8, it.payload[0]), it.position);
                }
                Event::View(view) => views.push((view, log.delivered())),
                Event::Level(_) => {}
                event => panic!("member {} did not expect {event:?}", process.index),
            }
        }
        sent.extend(std::iter::from_fn(|| layer.poll_transmit(process.now)));
        // Once the group is founded, member 0 hears nothing more.
        sent.retain(|packet| packet.to != name(0) || views.is_empty());
        sent.into_iter().map(|packet| (index(&packet.to), packet.message)).collect()
    }

    fn check(&self, group: &[&Process<G>]) -> Result<(), String> {
        judge(group, false)
    }

    fn finish(&self, mut group: Vec<Process<G>>) -> Result<(), String> {
        for _ in 0..100 {
            if judge(&Vec::from_iter(&group), true).is_ok() {
                break;
            }
            for survivor in SURVIVORS {
                let process = &mut group[survivor];
                self.call(process, &Call::Refused);
                process.now = process.now + Duration::from_millis(100);
                process.layer.handle_timeout(process.now);
            }
            self.settle(&mut group, &SURVIVORS);
        }
        judge(&Vec::from_iter(&group), true)
    }

    fn goals(&self) -> Vec<Goal<Process<G>>> {
        fn delivered_in_first_view<G>(group: &[&Process<G>]) -> [Option<usize>; 2] {
            SURVIVORS.map(|survivor| group[survivor].views.get(1).map(|(_, count)| *count))
        }
        if self.is_mixed {
            return vec![
                ("the view ends with both messages", |group| {
                    delivered_in_first_view(group) == [Some(2); 2]
                }),
                ("the survivors deliver them in different orders", |group| {
                    let [one, other] =
                        SURVIVORS.map(|survivor| group[survivor].log.first_delivered());
                    one.is_some() && other.is_some() && one != other
                }),
            ];
        }
        vec![
            ("the view ends without the crashed member's message", |group| {
                delivered_in_first_view(group) == [Some(0); 2]
            }),
            ("the view ends with it", |group| delivered_in_first_view(group) == [Some(1); 2]),
        ]
    }
}

#[test]
fn the_sequencer_crashes() {
    verify(Change { make: ordercast_view::sequencer, sends: [1, 0, 0], is_mixed: false });
}

#[test]
fn a_voter_crashes() {
    verify(Change { make: ordercast_view::vote, sends: [1, 0, 0], is_mixed: false });
}

#[test]
fn the_sequencer_crashes_beside_a_causal_only_message() {
    verify(Change { make: ordercast_view::sequencer, sends: [1, 1, 0], is_mixed: true });
}
