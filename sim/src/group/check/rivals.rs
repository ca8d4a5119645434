//! Two groups of one name that can reach each other never both go on delivering.

use std::collections::BTreeMap;
use std::time::Duration;

use ordercast_protocol::{GroupId, Time};

use super::Fault;

/// How long two groups may take to find the loser, and it to stop: several failure timeouts.
const GRACE: Duration = Duration::from_secs(10);
/// Processes in contact meet at least every second. After a longer gap, the contact is a new one.
const GAP: Duration = Duration::from_millis(1_200);

/// `fresh` says when each message of a group was sent, and when it was first delivered there.
pub(super) fn check<'a>(
    meetings: &[(Time, [GroupId; 2])],
    fresh: impl Fn(GroupId) -> &'a [(Time, Time)],
) -> Result<(), Fault> {
    let mut contacts: BTreeMap<[GroupId; 2], (Time, Time)> = BTreeMap::new();
    for &(now, pair) in meetings {
        let (since, last) = contacts.entry(pair).or_insert((now, now));
        if now.since(std::mem::replace(last, now)) > GAP {
            *since = now;
        }
        let since = *since;
        let is_late = |&(sent, delivered): &(Time, Time)| since + GRACE < sent && delivered <= now;
        if since + GRACE < now && pair.iter().all(|group| fresh(*group).iter().any(is_late)) {
            return Err(Fault::TwoHistories { seconds: now.since(since).as_secs() });
        }
    }
    Ok(())
}
