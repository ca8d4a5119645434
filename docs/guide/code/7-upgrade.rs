use ordercast_sim::replica::{Campaign, Failure};
use seats::{hall, hall_v1};

fn main() -> Result<(), Failure> {
    let old = Campaign::machine(hall_v1::Hall::default, |_, dice| {
        let (customer, count) = (format!("c{}", dice.below(4)), dice.below(7) as usize);
        match dice.below(2) {
            0 => hall_v1::Command::Book { customer, count },
            _ => hall_v1::Command::Cancel { customer },
        }
    });
    let new = Campaign::machine(hall::Hall::default, |_, dice| {
        let (customer, count) = (format!("c{}", dice.below(4)), dice.below(7) as usize);
        match dice.below(3) {
            0 => hall::Command::Book { customer, count },
            1 => hall::Command::Cancel { customer },
            _ => hall::Command::Release { seat: dice.below(12) as u32 },
        }
    });
    old.upgrade_to(new).run(0..20)?;
    println!("every upgrade passed");
    Ok(())
}
