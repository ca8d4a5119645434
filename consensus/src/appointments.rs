//! Requests to make a member the leader, a voter or an observer.
//!
//! The member that is asked keeps the request, and repeats it to each leader until it sees the
//! outcome or the request lapses. A leader holds another's request only briefly, and only in the
//! term and view that it names, so no late copy can undo a later appointment.

use ordercast_protocol::{Ineligible, Level, Name, Office, Time};

use crate::{
    context::Context,
    log::Key,
    role::Role,
    wire::{Call, Peer},
};

/// At most one request to lead, and one about each member's vote.
#[derive(Debug, Clone, Default)]
pub(crate) struct Appointments(Vec<Appointment>);

#[derive(Debug, Clone)]
struct Appointment {
    member: Key,
    office: Office,
    until: Time,
    /// The term and the view in which it counts, if another member has sent it.
    sent_in: Option<(u64, u64)>,
}

impl Appointments {
    pub(crate) fn wanted(&self, office: Office) -> impl Iterator<Item = Key> {
        self.0.iter().filter(move |it| it.office == office).map(|it| it.member)
    }

    /// Takes a request of this member's application.
    pub(crate) fn request(
        &mut self,
        cx: &Context,
        name: &Name,
        (office, until): (Office, Time),
    ) -> Result<(), Ineligible> {
        let view = cx.log.committed_configuration();
        if cx.is_fixed {
            return Err(Ineligible::Unsupported);
        } else if cx.level() < Level::SECOND {
            return Err(Ineligible::NeedsLevel);
        }
        let member = view.members().find(|it| it.member.name == *name);
        let member = member.ok_or(Ineligible::NoSuchMember)?.key();
        match (office, view.voter(member)) {
            (Office::Leader, None) => return Err(Ineligible::NoVote),
            (Office::Observer, Some(_)) if view.voters.len() == 1 => {
                return Err(Ineligible::LastVoter);
            }
            _ => {}
        }
        self.add(Appointment { member, office, until, sent_in: None });
        Ok(())
    }

    /// As the leader, takes a request that was sent in the current term.
    pub(crate) fn handle_appoint(&mut self, cx: &Context, member: Key, office: Office, view: u64) {
        let current = cx.log.configuration();
        let is_own =
            |it: &Appointment| (it.member, it.office, it.sent_in) == (member, office, None);
        if view == current.view
            && current.member(member).is_some()
            && cx.level() >= Level::SECOND
            && !self.0.iter().any(is_own)
        {
            let (until, sent_in) = (cx.now + cx.config.election, Some((cx.engine.term(), view)));
            self.add(Appointment { member, office, until, sent_in });
        }
    }

    /// Forgets what has been done or has lapsed.
    pub(crate) fn prune(&mut self, cx: &Context, role: &Role) {
        let committed = cx.log.committed_configuration();
        let present = (cx.engine.term(), cx.log.configuration().view);
        let leader = role.is_leader().then_some(cx.key).or(role.followed().map(|it| it.key));
        self.0.retain(|it| {
            let is_done = match it.office {
                Office::Leader => leader == Some(it.member),
                Office::Voter => committed.voter(it.member).is_some(),
                _ => committed.voter(it.member).is_none(),
            };
            !is_done
                && cx.now < it.until
                && committed.member(it.member).is_some()
                && it.sent_in.is_none_or(|sent_in| sent_in == present)
        });
    }

    /// Sends this member's own requests to `leader`.
    pub(crate) fn repeat(&mut self, cx: &mut Context, role: &Role, leader: &Peer) {
        self.prune(cx, role);
        let view = cx.log.committed_configuration().view;
        for &Appointment { member, office, .. } in self.0.iter().filter(|it| it.sent_in.is_none()) {
            cx.call(leader, Call::Appoint { member, office, view });
        }
    }

    fn add(&mut self, new: Appointment) {
        self.0.retain(|it| match (it.office, new.office) {
            (Office::Leader, Office::Leader) => false,
            (Office::Leader, _) | (_, Office::Leader) => true,
            _ => it.member != new.member,
        });
        self.0.push(new);
    }
}
