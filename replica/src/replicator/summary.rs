use ordercast_protocol::Name;

/// How a [`Replicator`](super::Replicator) stands, apart from its position.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// It has applied all that the group had when it entered, and can send commands.
    pub is_ready: bool,
    /// The group's application version.
    pub version: u32,
    /// Each member, and the highest version that it allows, if it has said.
    pub allowed: Vec<(Name, Option<u32>)>,
    /// Where the replicas last compared digests, if none had a majority there.
    pub disputed_at: Option<u64>,
    /// This member's calendar disagrees with the others', so it goes by theirs.
    pub is_calendar_wrong: bool,
    /// How many messages it has passed over, because they were not sent as commands.
    pub foreign_messages: u64,
    pub(super) max_message_bytes: usize,
}

impl Summary {
    /// The members that are not known to allow `version`. Those that have said so come first.
    pub fn lacking(&self, version: u32) -> Vec<Name> {
        let mut lacking: Vec<_> = self.allowed.iter().filter(|it| it.1 < Some(version)).collect();
        lacking.sort_by_key(|(_, allowed)| allowed.is_none());
        lacking.into_iter().map(|(name, _)| name.clone()).collect()
    }
}
