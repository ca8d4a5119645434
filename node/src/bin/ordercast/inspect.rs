//! `ordercast inspect`.

use std::{
    fmt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use indicatif::HumanDuration;
use ordercast::{Backup, Holdings, Inspection, Name, View};
use serde::Serialize;

use crate::common::{Failure, Outcome, print, show_progress};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A file from `ordercast backup`
    #[arg(required_unless_present = "data_dir", conflicts_with = "data_dir")]
    file: Option<PathBuf>,
    /// The data directory of a stopped member, of consensus or gossip
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Every field is always there, and is `null` where it does not apply.
#[derive(Debug, Serialize)]
struct Report {
    kind: &'static str,
    format: u32,
    name: Name,
    group: Name,
    #[serde(flatten)]
    data: Data,
}

#[derive(Debug, Default, Serialize)]
struct Data {
    group_id: Option<String>,
    level: Option<u16>,
    first_position: Option<u64>,
    last_position: Option<u64>,
    committed_position: Option<u64>,
    view: Option<u64>,
    members: Option<Vec<Name>>,
    diverged: Option<bool>,
    /// Seconds since 1970.
    taken_at: Option<u64>,
    keys: Option<u64>,
}

pub(crate) fn run(Args { file, data_dir, json }: &Args) -> Outcome {
    let report = match (file, data_dir) {
        (Some(file), _) if file.is_dir() => {
            let fault = format!("{} is a directory: give it as --data-dir", file.display());
            return Err(Failure::usage(fault));
        }
        (Some(file), _) => Report::from(Backup::inspect(file, show_progress())?),
        (None, Some(dir)) => Report::from(Inspection::of(dir)?),
        (None, None) => unreachable!("the parser requires one of the two"),
    };
    if *json { print(serde_json::to_string(&report)?) } else { print(report) }
}

impl From<Backup> for Report {
    fn from(backup: Backup) -> Self {
        let data = Data {
            group_id: Some(backup.group_id.to_string()),
            level: Some(backup.level.0),
            first_position: Some(backup.first_position),
            last_position: Some(backup.last_position),
            committed_position: Some(backup.last_position),
            taken_at: backup
                .taken_at
                .duration_since(SystemTime::UNIX_EPOCH)
                .ok()
                .map(|it| it.as_secs()),
            ..Data::default()
        };
        Self { kind: "backup", format: backup.format, name: backup.name, group: backup.group, data }
    }
}

impl From<Inspection> for Report {
    fn from(Inspection { format, name, group, holdings, .. }: Inspection) -> Self {
        let names = |view: View| view.members.into_iter().map(|member| member.name).collect();
        let (kind, data) = match holdings {
            Holdings::Consensus {
                group_id,
                view,
                level,
                first_position,
                committed_position,
                last_position,
                is_diverged,
                ..
            } => {
                let data = Data {
                    group_id: group_id.map(|id| id.to_string()),
                    level: Some(level.0),
                    first_position: Some(first_position),
                    last_position: Some(last_position),
                    committed_position: Some(committed_position),
                    view: view.as_ref().map(|view| view.id),
                    members: view.map(names),
                    diverged: Some(is_diverged),
                    ..Data::default()
                };
                ("consensus", data)
            }
            Holdings::Gossip { keys, .. } => {
                ("gossip", Data { keys: Some(keys), ..Data::default() })
            }
            _ => ("unknown", Data::default()),
        };
        Self { kind, format, name, group, data }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, format, name, group, data } = self;
        let log = data.first_position.zip(data.last_position);
        let view = data.view.zip(data.members.as_ref()).map(|(id, members)| {
            format!("{id}: {}", Vec::from_iter(members.iter().map(Name::as_str)).join(", "))
        });
        let age = |seconds| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            format!("{} ago", HumanDuration(now.saturating_sub(Duration::from_secs(seconds))))
        };
        let messages = |(first, last): (u64, u64)| match first <= last {
            true => format!("positions {first} to {last}"),
            false => "no messages".to_owned(),
        };
        let up_to = |position| format!("up to position {position}");
        let rows = [
            ("member", Some(name.to_string())),
            ("group", Some(group.to_string())),
            ("group id", data.group_id.clone()),
            ("taken", data.taken_at.map(age)),
            ("view", view),
            ("level", data.level.map(|level| level.to_string())),
            ("snapshot", data.first_position.filter(|first| *first > 1).map(|it| up_to(it - 1))),
            ("log", log.map(messages)),
            ("committed", data.committed_position.map(up_to)),
            (
                "diverged",
                (data.diverged == Some(true)).then(|| "yes, so no member starts here".into()),
            ),
            ("keys", data.keys.map(|keys| keys.to_string())),
        ];
        let what = if *kind == "backup" { "" } else { " data directory" };
        write!(f, "a {kind}{what} of format {format}")?;
        let mut rows = rows.into_iter().filter_map(|(label, value)| Some((label, value?)));
        rows.try_for_each(|(label, value)| write!(f, "\n{label:<10} {value}"))
    }
}
