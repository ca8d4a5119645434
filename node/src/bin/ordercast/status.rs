//! `ordercast status`.

use ordercast::{Address, Name, Order, RemoteError, ReplicaStatus, SnapshotStatus, Status};

use crate::common::{Outcome, RemoteFlags, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where the member listens
    #[arg(value_name = "ADDR")]
    address: Address,
    #[command(flatten)]
    remote: RemoteFlags,
    /// Print one JSON object for each group
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> Outcome {
    let remote = args.remote.remote(args.address)?;
    let show = |status| if args.json { print(json(&status)) } else { text(&status) };
    let groups = match remote.status().await {
        Err(RemoteError::NoSuchGroup { open, .. })
            if args.remote.group.is_none() && open.len() > 1 =>
        {
            open
        }
        status => return show(status?),
    };
    for (index, group) in groups.into_iter().enumerate() {
        if index > 0 && !args.json {
            print("")?;
        }
        match remote.clone().group(group).status().await {
            // It has been closed meanwhile.
            Err(RemoteError::NoSuchGroup { .. }) => {}
            status => show(status?)?,
        }
    }
    Ok(())
}

fn members(status: &Status) -> Vec<&str> {
    status.view.iter().flat_map(|view| &view.members).map(|member| member.name.as_str()).collect()
}

fn observers(status: &Status) -> Vec<&str> {
    status.view.iter().flat_map(|view| &view.observers).map(|it| it.name.as_str()).collect()
}

pub(crate) fn json(status: &Status) -> serde_json::Value {
    let peers = status.peers.iter().map(|peer| {
        serde_json::json!({
            "name": peer.name,
            "linked": peer.linked,
            "lag": peer.lag,
            "silent_seconds": peer.silent_for.map(|span| span.as_secs_f64()),
        })
    });
    serde_json::json!({
        "summary": status.to_string(),
        "name": status.name,
        "group": status.group,
        "group_id": status.group_id.map(|id| id.to_string()),
        "order": status.order,
        "view": status.view.as_ref().map(|view| view.id),
        "members": members(status),
        "observers": observers(status),
        "ready": status.ready,
        "level": status.level,
        "level_held_by": status.level_held_by,
        "leader": status.leader,
        "delivered": status.delivered,
        "held_back": status.held_back,
        "buffered_messages": status.buffered_messages,
        "buffered_bytes": status.buffered_bytes,
        "stalled_seconds": status.stalled_for.as_secs_f64(),
        "waits": status.waits,
        "peers": peers.collect::<Vec<_>>(),
        "warnings": status.warnings,
        "replica": status.replica.as_ref().map(replica_json),
        "snapshot_progress": status.snapshot_progress,
    })
}

fn replica_json(replica: &ReplicaStatus) -> serde_json::Value {
    let snapshot = replica.snapshot.as_ref().map(|snapshot| {
        serde_json::json!({
            "position": snapshot.position,
            "bytes": snapshot.bytes,
            "age_seconds": snapshot.age.as_secs_f64(),
        })
    });
    serde_json::json!({
        "applied": replica.applied,
        "lag": replica.lag,
        "snapshot": snapshot,
        "version": replica.version,
        "code_version": replica.code_version,
        "version_held_by": replica.version_held_by,
        "disputed_at": replica.disputed_at,
        "clock_wrong": replica.is_clock_wrong,
        "foreign_messages": replica.foreign_messages,
    })
}

fn held_by(members: &[Name]) -> String {
    let names: Vec<_> = members.iter().map(Name::as_str).collect();
    if names.is_empty() { String::new() } else { format!(", held there by {}", names.join(", ")) }
}

fn text(status: &Status) -> Outcome {
    let row = |label: &str, value: String| print(format_args!("{label:<10} {value}"));
    print(format_args!("{}: {status}\n", status.name))?;
    row("group", format!("{}, ordered by {}", status.group, status.order))?;
    status.group_id.iter().try_for_each(|id| row("group id", id.to_string()))?;
    if let Some(view) = &status.view {
        row("view", format!("{}: {}", view.id, members(status).join(", ")))?;
    }
    if let observers @ [_, ..] = &observers(status)[..] {
        row("observers", observers.join(", "))?;
    }
    row("ready", if status.ready { "yes" } else { "no" }.into())?;
    row("level", format!("{}{}", status.level, held_by(&status.level_held_by)))?;
    if let Some(leader) = &status.leader {
        row(
            if status.order == Order::Sequencer { "sequencer" } else { "leader" },
            leader.to_string(),
        )?;
    }
    row("delivered", format!("{}, and {} held back", status.delivered, status.held_back))?;
    row(
        "buffered",
        format!("{} own messages, {} bytes", status.buffered_messages, status.buffered_bytes),
    )?;
    if let Some(replica) = &status.replica {
        row("applied", format!("position {}, and {} behind", replica.applied, replica.lag))?;
        let (group, code) = (replica.version, replica.code_version);
        let held = held_by(&replica.version_held_by);
        row("version", format!("{group}{held}; this member's code has {code}"))?;
        if let Some(SnapshotStatus { position, bytes, age, .. }) = replica.snapshot {
            let age = age.as_secs_f64();
            row("snapshot", format!("position {position}, {bytes} bytes, {age:.0} s ago"))?;
        }
    }
    status
        .snapshot_progress
        .iter()
        .try_for_each(|progress| row("at work", progress.to_string()))?;
    for peer in &status.peers {
        let link = if peer.linked { "linked" } else { "no link" };
        let heard = peer.silent_for.map(|span| format!("heard {:.1} s ago", span.as_secs_f64()));
        let heard = heard.as_deref().unwrap_or("never heard");
        row("peer", format!("{}: {link}, {heard}, lag {}", peer.name, peer.lag))?;
    }
    status.waits.iter().try_for_each(|wait| row("waits for", wait.to_string()))?;
    status.warnings.iter().try_for_each(|warning| row("warning", warning.clone()))
}
