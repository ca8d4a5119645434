//! Merges the logs of three services so that no effect comes before its cause.

use ordercast_clock::{Overflow, VectorClock};

type Clock = VectorClock<&'static str>;

struct Entry {
    clock: Clock,
    text: &'static str,
}

struct Service {
    name: &'static str,
    clock: Clock,
    log: Vec<Entry>,
}

impl Service {
    /// Logs an event, and gives the clock to put on any request that it causes.
    fn log(&mut self, text: &'static str) -> Result<Clock, Overflow> {
        self.clock.increment(self.name)?;
        self.log.push(Entry { clock: self.clock.clone(), text });
        Ok(self.clock.clone())
    }
}

fn main() -> Result<(), Overflow> {
    let service = |name| Service { name, clock: Clock::new(), log: Vec::new() };
    let [mut mail, mut stock, mut shop] = ["mail", "stock", "shop"].map(service);

    let order = shop.log("order placed")?;
    let restock = stock.log("shelf refilled")?;
    stock.clock.merge(&order);
    mail.clock.merge(&stock.log("item reserved")?);
    mail.log("confirmation sent")?;

    let mut merged: Vec<Entry> = [mail, stock, shop].into_iter().flat_map(|it| it.log).collect();
    merged.sort_by_key(|entry| entry.clock.total());
    for (index, entry) in merged.iter().enumerate() {
        println!("{:<20}{:?}", entry.text, entry.clock);
        assert!(!merged[index..].iter().any(|later| later.clock < entry.clock));
    }
    assert!(order.is_concurrent(&restock), "neither of these caused the other");
    Ok(())
}
