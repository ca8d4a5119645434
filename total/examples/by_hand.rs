//! A whole driver for a sequencer on causal delivery, over a wire that loses every third packet.

use std::{collections::VecDeque, error::Error};

use ordercast_total::{
    Config, Sequencer,
    protocol::{Broadcast, Event, MemberId, Protocol, Seat, Time},
};

fn main() -> Result<(), Box<dyn Error>> {
    let member = |seat| Sequencer::on_causal(seat, Config::default());
    let mut group: Vec<_> = Seat::all(3).map(member).collect();
    for (member, text) in group.iter_mut().zip(["deposit 100", "withdraw 800", "withdraw 500"]) {
        member.broadcast(text)?;
    }

    let (mut now, mut wire, mut sent) = (Time::ZERO, VecDeque::new(), 0);
    let mut logs = [Vec::new(), Vec::new(), Vec::new()];
    loop {
        for (id, member) in (0..).map(MemberId).zip(&mut group) {
            // Taking events can make packets, and polling for packets can make events.
            loop {
                if let Some(Event::Deliver(message)) = member.poll_event() {
                    logs[id.index()].push(message.payload);
                } else if let Some(packet) = member.poll_transmit(now) {
                    sent += 1;
                    wire.extend((sent % 3 != 0).then_some((id, packet)));
                } else {
                    break;
                }
            }
        }
        if let Some((from, packet)) = wire.pop_front() {
            group[packet.to.index()].handle_message(now, from, packet.message)?;
        } else if let Some(deadline) = group.iter().filter_map(Protocol::poll_timeout).min() {
            // A real driver would sleep until then, or until a packet comes.
            now = deadline;
            group.iter_mut().for_each(|member| member.handle_timeout(now));
        } else {
            break;
        }
    }

    println!("after {sent} packets and {:?}: {:?}", now.since(Time::ZERO), logs[0]);
    assert!(logs.iter().all(|log| log.len() == 3 && *log == logs[0]));
    Ok(())
}
