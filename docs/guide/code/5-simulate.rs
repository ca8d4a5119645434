use ordercast_sim::replica::{Campaign, Dice, Failure};
use seats::hall::{Command, Hall, SEATS};

fn main() -> Result<(), Failure> {
    Campaign::machine(Hall::default, draw)
        .invariant("each seat is either free or sold", |hall| {
            (1..=SEATS).all(|seat| hall.free.contains(&seat) != hall.sold.contains_key(&seat))
        })
        .compare_with_eq()
        .run(0..20)?;
    println!("every seed passed");
    Ok(())
}

/// Draws what a caller asks for next.
fn draw(hall: &Hall, dice: &mut Dice) -> Command {
    match dice.pick(hall.sold.values()) {
        Some(customer) if dice.chance(0.4) => Command::Cancel { customer: customer.clone() },
        _ => {
            Command::Book { customer: format!("c{}", dice.below(4)), count: dice.below(7) as usize }
        }
    }
}
