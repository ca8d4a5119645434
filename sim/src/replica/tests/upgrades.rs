//! One application in three versions, of which the last may break a rule of upgrades.

use ordercast_replica::{Codec, CodecError, Context, Machine, Reader, StateMachine};
use serde::{Deserialize, Serialize};

use crate::replica::{Campaign, Cause, Dice};

#[derive(Default)]
struct Released(u64);

impl StateMachine for Released {
    type Command = u64;
    type Output = ();
    type Snapshot = u64;

    fn apply(&mut self, amount: u64) {
        self.0 += amount;
    }

    fn snapshot(&self) -> u64 {
        self.0
    }

    fn restore(&mut self, total: u64) {
        self.0 = total;
    }
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct First {
    total: u64,
}

#[derive(Serialize, Deserialize)]
enum FirstCommand {
    Add { amount: u64 },
}

impl Machine for First {
    type Command = FirstCommand;
    type Output = u64;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;
    const OLDEST_VERSION: u32 = 0;

    fn apply(&mut self, FirstCommand::Add { amount }: FirstCommand, _: &mut Context<'_>) -> u64 {
        self.total += amount;
        self.total
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, snapshot: Self) {
        *self = snapshot;
    }

    fn write_command(
        command @ FirstCommand::Add { amount }: &FirstCommand,
        to: ordercast_replica::Writer<'_>,
    ) -> Result<(), CodecError> {
        if to.version() == 0 { to.write(amount) } else { to.write(command) }
    }

    fn read_command(from: Reader<'_>) -> Result<FirstCommand, CodecError> {
        match from.version() {
            0 => from.read().map(|amount| FirstCommand::Add { amount }),
            _ => from.read(),
        }
    }
}

const SOUND: u8 = 0;
const COUNTS_EARLY: u8 = 1;
const FORGETS_THE_FIELD: u8 = 2;
const FORGETS_THE_VARIANT: u8 = 3;
const CANNOT_READ_THE_OLD: u8 = 4;

#[derive(Default, Clone, Serialize, Deserialize)]
struct Second<const FLAW: u8> {
    total: u64,
    #[serde(default)]
    additions: u64,
}

#[derive(Serialize, Deserialize)]
enum SecondCommand {
    Reset,
    Add {
        amount: u64,
        #[serde(default)]
        bonus: u64,
    },
}

impl<const FLAW: u8> Machine for Second<FLAW> {
    type Command = SecondCommand;
    type Output = u64;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;
    const VERSION: u32 = 2;
    const OLDEST_VERSION: u32 = if FLAW == CANNOT_READ_THE_OLD { 2 } else { 1 };

    fn apply(&mut self, command: SecondCommand, context: &mut Context<'_>) -> u64 {
        match command {
            SecondCommand::Reset => self.total = 0,
            SecondCommand::Add { amount, bonus } => {
                self.total += amount + bonus;
                self.additions += u64::from(FLAW == COUNTS_EARLY || context.version() >= 2);
            }
        }
        self.total
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, snapshot: Self) {
        *self = snapshot;
    }

    fn version_for(command: &SecondCommand) -> u32 {
        match command {
            SecondCommand::Reset if FLAW != FORGETS_THE_VARIANT => 2,
            SecondCommand::Add { bonus: 1.., .. } if FLAW != FORGETS_THE_FIELD => 2,
            _ => 1,
        }
    }
}

fn first() -> Campaign<First> {
    Campaign::machine(First::default, |_, dice| FirstCommand::Add { amount: dice.below(9) })
}

fn second<const FLAW: u8>() -> Campaign<Second<FLAW>> {
    Campaign::machine(Second::default, |_, dice: &mut Dice| match dice.below(4) {
        0 => SecondCommand::Reset,
        _ => SecondCommand::Add { amount: dice.below(9), bonus: dice.below(2) },
    })
}

#[track_caller]
fn assert_caught<const FLAW: u8>(words: &str) {
    let failure = first().upgrade_to(second::<FLAW>()).run(0..100).unwrap_err();
    println!("{failure}");
    assert_eq!(failure.cause, Cause::Version);
    assert!(failure.description.contains(words));
    assert!(failure.transcript.contains("newer code") && failure.transcript.lines().count() <= 20);
}

#[test]
fn a_state_machine_is_taken_through_two_upgrades() {
    let released = Campaign::state_machine(Released::default, |_, dice| dice.below(9));
    released.upgrade_to(first()).upgrade_to(second::<SOUND>()).run(0..40).unwrap();
}

#[test]
fn new_state_that_is_used_before_the_rise_is_caught() {
    assert_caught::<COUNTS_EARLY>("`snapshot.additions`");
}

#[test]
fn a_new_field_without_its_version_is_caught() {
    assert_caught::<FORGETS_THE_FIELD>("`output`");
}

#[test]
fn a_new_variant_without_its_version_is_caught() {
    assert_caught::<FORGETS_THE_VARIANT>("unknown variant `Reset`");
}

#[test]
fn code_that_cannot_read_the_version_before_is_caught() {
    assert_caught::<CANNOT_READ_THE_OLD>("OLDEST_VERSION");
}
