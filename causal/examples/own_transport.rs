//! Causal order over a transport that only reorders and repeats: here, JSON in a list.

use std::error::Error;

use ordercast_causal::{HoldBack, protocol::Payload};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Post(String);

impl Payload for Post {
    fn size(&self) -> usize {
        self.0.len()
    }
}

type Member = HoldBack<char, Post>;

fn post(member: &mut Member, text: &str) -> Result<String, Box<dyn Error>> {
    Ok(serde_json::to_string(&member.stamp(Post(text.into()))?)?)
}

/// Gives the posts that the packet has set free.
fn receive(member: &mut Member, packet: &str) -> Result<Vec<String>, Box<dyn Error>> {
    member.receive(serde_json::from_str(packet)?)?;
    Ok(std::iter::from_fn(|| member.deliver()).map(|message| message.payload.0).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [mut a, mut b, mut c] = ['a', 'b', 'c'].map(Member::new);
    let lost = post(&mut a, "I lost my keys")?;
    let found = post(&mut a, "Found them")?;
    receive(&mut b, &lost)?;
    receive(&mut b, &found)?;
    let glad = post(&mut b, "Glad to hear it")?;

    let mut shown = Vec::new();
    for packet in [&glad, &lost, &glad, &found] {
        let freed = receive(&mut c, packet)?;
        println!("shows {freed:?}, and waits for {:?}", c.waits_for().collect::<Vec<_>>());
        shown.extend(freed);
    }
    assert_eq!(shown, ["I lost my keys", "Found them", "Glad to hear it"]);
    Ok(())
}
