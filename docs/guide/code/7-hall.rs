use std::collections::{BTreeMap, BTreeSet};

use ordercast::{Codec, Context, Machine};
use serde::{Deserialize, Serialize};

pub const SEATS: u32 = 10;
/// The most seats in one booking, from version 2.
pub const LIMIT: usize = 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hall {
    pub free: BTreeSet<u32>,
    /// The customer who has each seat.
    pub sold: BTreeMap<u32, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Book {
        customer: String,
        count: usize,
    },
    Cancel {
        customer: String,
    },
    /// New in version 2.
    Release {
        seat: u32,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    Booked(Vec<u32>),
    Freed(Vec<u32>),
    TooFewSeats,
    /// New in version 2.
    OverLimit,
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
    const VERSION: u32 = 2;

    fn version_for(command: &Command) -> u32 {
        if matches!(command, Command::Release { .. }) { 2 } else { 1 }
    }

    fn apply(&mut self, command: Command, context: &mut Context<'_>) -> Output {
        let has_limit = context.version() >= 2;
        match command {
            Command::Book { count, .. } if has_limit && count > LIMIT => Output::OverLimit,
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
            Command::Release { seat } => {
                let seats = Vec::from_iter(self.sold.remove(&seat).map(|_| seat));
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
            ["release", seat] => Self::Release { seat: seat.parse().ok()? },
            _ => return None,
        })
    }
}
