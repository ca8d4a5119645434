use std::collections::{BTreeMap, BTreeSet};

use ordercast::{Codec, Context, Machine};
use serde::{Deserialize, Serialize};

pub const SEATS: u32 = 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hall {
    pub free: BTreeSet<u32>,
    /// The customer who has each seat.
    pub sold: BTreeMap<u32, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Book { customer: String, count: usize },
    Cancel { customer: String },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    Booked(Vec<u32>),
    Freed(Vec<u32>),
    TooFewSeats,
}

impl Default for Hall {
    fn default() -> Self {
        Self { free: (1..=SEATS).collect(), sold: BTreeMap::new() }
    }
}

impl Machine for Hall {
    type Command = Command;
    type Output = Output;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, command: Command, _: &mut Context<'_>) -> Output {
        match command {
            Command::Book { count, .. } if count > self.free.len() => Output::TooFewSeats,
            Command::Book { customer, count } => {
                let seats: Vec<u32> = self.free.iter().copied().take(count).collect();
                for seat in &seats {
                    self.free.remove(seat);
                    self.sold.insert(*seat, customer.clone());
                }
                Output::Booked(seats)
            }
            Command::Cancel { customer } => {
                let theirs = self.sold.extract_if(.., |_, holder| *holder == customer);
                let seats: Vec<u32> = theirs.map(|(seat, _)| seat).collect();
                self.free.extend(&seats);
                Output::Freed(seats)
            }
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, hall: Self) {
        *self = hall;
    }

    fn digest(&self, _version: u32) -> Option<u64> {
        ordercast::digest(self)
    }
}

impl Command {
    pub fn parse(words: &[&str]) -> Option<Self> {
        Some(match *words {
            ["book", name, count] => {
                Self::Book { customer: name.into(), count: count.parse().ok()? }
            }
            ["cancel", name] => Self::Cancel { customer: name.into() },
            _ => return None,
        })
    }
}
