//! `ordercast status`.

use ordercast::{Address, Name, Order, RemoteError, Status};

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

fn json(status: &Status) -> serde_json::Value {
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
        "order": status.order,
        "view": status.view.as_ref().map(|view| view.id),
        "members": members(status),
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
    })
}

fn text(status: &Status) -> Outcome {
    let row = |label: &str, value: String| print(format_args!("{label:<10} {value}"));
    print(format_args!("{}: {status}\n", status.name))?;
    row("group", format!("{}, ordered by {}", status.group, status.order))?;
    if let Some(view) = &status.view {
        row("view", format!("{}: {}", view.id, members(status).join(", ")))?;
    }
    row("ready", if status.ready { "yes" } else { "no" }.into())?;
    let holders: Vec<_> = status.level_held_by.iter().map(Name::as_str).collect();
    let held = if holders.is_empty() { "" } else { ", held there by " };
    row("level", format!("{}{held}{}", status.level, holders.join(", ")))?;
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
    for peer in &status.peers {
        let link = if peer.linked { "linked" } else { "no link" };
        let heard = peer.silent_for.map(|span| format!("heard {:.1} s ago", span.as_secs_f64()));
        let heard = heard.as_deref().unwrap_or("never heard");
        row("peer", format!("{}: {link}, {heard}, lag {}", peer.name, peer.lag))?;
    }
    status.waits.iter().try_for_each(|wait| row("waits for", wait.to_string()))?;
    status.warnings.iter().try_for_each(|warning| row("warning", warning.clone()))
}
