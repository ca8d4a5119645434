//! Every flag can be set by a variable: `--data-dir` by `ORDERCAST_DATA_DIR`.

use std::{env, ffi::OsString};

use clap::{Arg, ArgAction, Command, builder::BoolishValueParser};

const PREFIX: &str = "ORDERCAST_";

/// Gives each flag of `command` and its subcommands its variable.
pub(crate) fn with_variables(command: Command) -> Command {
    command.mut_args(with_variable).mut_subcommands(with_variables)
}

/// The variables that are set, and must not reach a member that this process starts and sets up itself.
pub(super) fn variables() -> impl Iterator<Item = OsString> {
    env::vars_os().map(|(name, _)| name).filter(|it| it.to_string_lossy().starts_with(PREFIX))
}

fn with_variable(flag: Arg) -> Arg {
    let Some(long) = flag.get_long().filter(|_| !flag.is_hide_set()) else { return flag };
    let name = format!("{PREFIX}{}", long.to_uppercase().replace('-', "_"));
    let Ok(value) = env::var(&name) else { return flag.env(name) };
    let flag = match flag.get_action() {
        ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
        // A name may have a comma, so a flag's own value is split only beside such a variable.
        ArgAction::Append if value.contains(',') => flag.value_delimiter(','),
        _ => flag,
    };
    match value.trim() {
        "" => flag,
        clean if clean == value => flag.env(name),
        // A file of variables may have been saved with CRLF, and `clap` takes a variable as it is.
        clean => flag.required(false).default_value(clean.to_owned()),
    }
}
