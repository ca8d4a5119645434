//! Following who leads the group, and choosing who leads, votes and observes.

use ordercast_protocol::{Name, Office};
use tokio::sync::watch;

use super::{call::Call, sender::Sender};
use crate::{AppointError, Stopped};

/// Follows the sequencer or leader, as one member sees it. Other orders have none.
///
/// A member that is cut off takes a moment to notice, so two members can both take themselves for the
/// leader. Where that must not happen, use a lock and its token.
#[derive(Debug, Clone)]
pub struct LeaderWatch(watch::Receiver<Option<Name>>);

impl LeaderWatch {
    /// Who leads now. It is `None` during an election, and while this member is out of touch.
    pub fn current(&self) -> Option<Name> {
        self.0.borrow().clone()
    }

    /// Gives the present leader at the first call, and after that waits for a change. Changes that
    /// come faster than the calls are merged. Cancel-safe.
    ///
    /// # Errors
    /// The member has stopped.
    pub async fn next(&mut self) -> Result<Option<Name>, Stopped> {
        self.0.changed().await.map_err(|_| Stopped)?;
        Ok(self.0.borrow_and_update().clone())
    }
}

impl<T> Sender<T> {
    /// Follows who leads. For the same among the events, see
    /// [`Config::leader_events`](crate::Config::leader_events).
    pub fn watch_leader(&self) -> LeaderWatch {
        let mut leader = self.handoff.watch_leader();
        leader.mark_changed();
        LeaderWatch(leader)
    }

    /// Consensus only: makes the voter called `member` the leader, and waits up to ten seconds until
    /// it is. Delivery pauses for a few round trips, and nothing is lost. Keep receiving meanwhile.
    ///
    /// # Errors
    /// It cannot lead, or does not yet.
    pub async fn transfer(&self, member: &Name) -> Result<(), AppointError> {
        self.appoint(member, Office::Leader).await
    }

    /// Like [`transfer`](Self::transfer), to give an [observer](crate::Config::observer) a vote.
    ///
    /// # Errors
    /// It cannot have one, or has none yet.
    pub async fn promote(&self, member: &Name) -> Result<(), AppointError> {
        self.appoint(member, Office::Voter).await
    }

    /// Like [`transfer`](Self::transfer), to make a voter an observer. If it leads, it hands over
    /// first.
    ///
    /// # Errors
    /// It is the last voter, or still is one.
    pub async fn demote(&self, member: &Name) -> Result<(), AppointError> {
        self.appoint(member, Office::Observer).await
    }

    async fn appoint(&self, member: &Name, office: Office) -> Result<(), AppointError> {
        self.call(|answer| Call::Appoint(member.clone(), office, answer)).await?
    }
}
