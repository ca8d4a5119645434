use crate::Machine;

/// A machine that has the machine `P` as one of its parts, so that what is built for `P` works on it.
/// Every machine embeds itself.
///
/// The outer machine passes `P` its commands and every [timer](Machine::on_timer), and keeps it in its
/// snapshot. A ready-made machine ignores all timers but its own.
pub trait Embeds<P: Machine>: Machine {
    /// The part.
    fn part(&self) -> &P;

    /// The command that has the part apply `command`.
    fn wrap(command: P::Command) -> Self::Command;

    /// The part's output, within the output of such a command.
    fn unwrap(output: Self::Output) -> Option<P::Output>;
}

impl<P: Machine> Embeds<P> for P {
    fn part(&self) -> &P {
        self
    }

    fn wrap(command: P::Command) -> P::Command {
        command
    }

    fn unwrap(output: P::Output) -> Option<P::Output> {
        Some(output)
    }
}
