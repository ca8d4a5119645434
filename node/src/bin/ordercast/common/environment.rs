//! Every flag can be set by a variable: `--data-dir` by `ORDERCAST_DATA_DIR`.

use std::{env, ffi::OsString};

use clap::{Arg, ArgAction, ArgMatches, Command, builder::BoolishValueParser, parser::ValueSource};

const PREFIX: &str = "ORDERCAST_";

/// Reads the command line and the variables, or ends the process with what is wrong.
pub(crate) fn matches(command: Command) -> ArgMatches {
    let (mut words, mut trimmed) = (Vec::from_iter(env::args_os()), Vec::new());
    let given = command.clone().ignore_errors(true).try_get_matches_from(&words).ok();
    let command = with_variables(command, given.as_ref(), &mut trimmed);
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, trimmed);
    command.get_matches_from(words)
}

/// The variables that are set, and must not reach a member that this process starts and sets up itself.
pub(super) fn variables() -> impl Iterator<Item = OsString> {
    env::vars_os().map(|(name, _)| name).filter(|it| it.to_string_lossy().starts_with(PREFIX))
}

/// `given` is what the command line has for `command`, if that is the one that runs.
fn with_variables(
    command: Command,
    given: Option<&ArgMatches>,
    trimmed: &mut Vec<OsString>,
) -> Command {
    let is_given = |arg: &&Arg| {
        given.is_some_and(|it| {
            it.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
        })
    };
    let excludes = |one: &Arg, other: &Arg| {
        one == other || command.get_arg_conflicts_with(one).contains(&other)
    };
    let is_overridden = |flag: &&Arg| {
        command.get_arguments().filter(is_given).any(|it| excludes(it, flag) || excludes(flag, it))
    };
    let overridden = Vec::from_iter(command.get_arguments().filter(is_overridden).cloned());
    let command = command.mut_args(|flag| match overridden.contains(&flag) {
        true => flag,
        false => with_variable(flag, given.map(|_| &mut *trimmed)),
    });
    command.mut_subcommands(|subcommand| {
        let given = given.and_then(|it| it.subcommand_matches(subcommand.get_name()));
        with_variables(subcommand, given, trimmed)
    })
}

/// A file of variables may have been saved with CRLF, and `clap` takes a variable as it is. So a value
/// with white space around it goes to `trimmed`, as one more word for the command line.
fn with_variable(flag: Arg, trimmed: Option<&mut Vec<OsString>>) -> Arg {
    let Some(long) = flag.get_long().filter(|_| !flag.is_hide_set()).map(String::from) else {
        return flag;
    };
    let name = format!("{PREFIX}{}", long.to_uppercase().replace('-', "_"));
    let Ok(value) = env::var(&name) else { return flag.env(name) };
    let is_switch = matches!(flag.get_action(), ArgAction::SetTrue);
    let flag = match flag.get_action() {
        ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
        ArgAction::Append => flag.value_delimiter(','),
        _ => flag,
    };
    match value.trim() {
        "" => flag,
        clean if clean == value => flag.env(name),
        clean if is_switch => flag.default_value(clean.to_owned()),
        clean => {
            trimmed.into_iter().for_each(|words| words.push(format!("--{long}={clean}").into()));
            flag
        }
    }
}
