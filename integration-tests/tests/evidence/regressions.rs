//! Schedules and falsified messages that once broke a layer.

use std::{cell::RefCell, rc::Rc, time::Duration};

use bytes::Bytes;
use ordercast_protocol::{Broadcast, Event, Group, Incarnation, Member, Name, Run, Start, Time};
use ordercast_sim::{Network, Sim};
use ordercast_view::Config;

type Make<G> = fn(Member, Start, Config, u64, Time) -> G;

fn names<const N: usize>() -> [Name; N] {
    std::array::from_fn(|index| index.to_string().parse().unwrap())
}

fn founded<G: Group<Message: Clone>>(founders: &[Name], make: Make<G>) -> Sim<G> {
    let mut sim = Sim::new(1, Network::default());
    for (seed, name) in (0..).zip(founders) {
        let (me, start) = (Member::new(name.clone(), Incarnation(seed), ""), founders.to_vec());
        sim.add(name.clone(), make(me, Start::Found(start), Config::default(), seed, Time::ZERO));
    }
    watch(&mut sim, &founders[0], 1);
    sim
}

/// Runs every application, and gives the events of one.
fn watch<G>(sim: &mut Sim<G>, watched: &Name, seconds: u64) -> Vec<Event<G::Payload, Run>>
where
    G: Group<Message: Clone>,
{
    let mut seen = Vec::new();
    sim.run_for(Duration::from_secs(seconds), |name, member, _| {
        while let Some(event) = member.poll_event() {
            if let Event::SnapshotWanted(id) = event {
                member.provide_snapshot(id, Bytes::new());
            }
            seen.extend((name == watched).then_some(event));
        }
    });
    seen
}

fn payloads(events: Vec<Event<Bytes, Run>>) -> Vec<Bytes> {
    events.into_iter().filter_map(Event::into_delivery).map(|next| next.payload).collect()
}

#[test]
fn a_vote_drops_an_answer_whose_question_died_with_its_only_holders() {
    let all @ [a, b, c, ..] = &names::<5>();
    let mut sim = founded(all, ordercast_view::vote);
    sim.hold_all();
    // The others' second stamps are later than the question's, so `b` needs no votes for it.
    sim.with(a, |a, _| a.broadcast("question".into()).unwrap());
    for other in all[2..].iter().chain(&all[2..]) {
        sim.with(other, |other, _| other.broadcast("chatter".into()).unwrap());
    }
    for from in all {
        sim.take(from, b).into_iter().for_each(|packet| sim.deliver(packet));
    }
    let first = sim.with(b, |b, _| b.poll_event()?.into_delivery()).flatten();
    assert_eq!(first.unwrap().payload, "question");
    sim.with(b, |b, _| b.broadcast("answer".into()).unwrap());
    sim.take(b, c).into_iter().for_each(|packet| sim.deliver(packet));
    for dead in [a, b] {
        all.iter().for_each(|to| drop(sim.take(dead, to)));
        sim.crash(dead);
    }
    sim.release_all();
    assert_eq!(payloads(watch(&mut sim, c, 10)), ["chatter"; 6]);
}

#[test]
fn a_joiner_that_gets_the_welcome_of_an_earlier_admission_starts_over() {
    let [founders @ .., joiner] = &names::<4>();
    let mut sim = founded(founders, ordercast_view::sequencer);
    let me = Member::new(joiner.clone(), Incarnation(9), "");
    let layer = ordercast_view::sequencer(me, Start::Join, Config::default(), 9, sim.now());
    sim.add(joiner.clone(), layer);

    let delayed = Rc::new(RefCell::new(None));
    let first_welcome = delayed.clone();
    sim.filter(move |from, _, message| {
        let is_welcome = format!("{message:?}").contains("Welcome");
        if is_welcome {
            first_welcome.borrow_mut().get_or_insert((from.clone(), message.clone()));
        }
        !is_welcome
    });
    sim.with(joiner, |it, now| it.handle_connected(now, founders[0].clone()));
    let views = watch(&mut sim, &founders[0], 4).into_iter().filter_map(|event| match event {
        Event::View(view) => Some(view.members.len()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(views), [4, 3, 4], "it is admitted, dropped and admitted again");

    let (from, welcome) = delayed.take().unwrap();
    sim.filter(|_, _, _| true);
    sim.with(joiner, |it, now| {
        ordercast_protocol::Protocol::handle_message(it, now, from, welcome)
    });
    watch(&mut sim, joiner, 10);
    sim.with(&founders[1], |it, _| it.broadcast("hello".into()).unwrap());
    assert_eq!(payloads(watch(&mut sim, joiner, 1)), ["hello"]);
}
