//! The collector's part in the election of voters: founding, canvassing, leaving and writing off.

use ordercast_protocol::{Name, Time};

use super::{Collector, Contact, FOUNDING_PERIODS};
use crate::{Config, deletion::Roll, store::Store, wire::Address};

impl<A: Address> Collector<A> {
    /// Says whether this node's ballot is waiting for answers.
    pub(super) fn tend_election<V>(
        &mut self,
        now: Time,
        config: &Config,
        store: &Store<V>,
    ) -> bool {
        let Some(checkpoint) = self.checkpoint(store) else { return false };
        let Self { me, election, convener, census, .. } = self;
        // A history that has moved has voters somewhere.
        let may_found = checkpoint.horizon == 0
            && now.since(self.started) >= config.repair_period * FOUNDING_PERIODS;
        if may_found && let Some(founders) = election.founders(census) {
            election.appoint(founders);
        }
        let is_canvassing = convener.tend(now, (me, census), election, checkpoint);
        election.advance(census, checkpoint);
        is_canvassing
    }

    /// Who must hear this node's status, besides a few peers at random.
    pub(crate) fn addressees<V>(&self, store: &Store<V>) -> Vec<A> {
        let Self { election, census, .. } = self;
        let Some(checkpoint) = self.checkpoint(store) else { return Vec::new() };
        let address = |name: &Name| census.addresses.get(name).cloned();
        if election.stance().is_convening() {
            return election.awaited(checkpoint).filter_map(address).collect();
        }
        let convener = election.voters().names().find(|name| census.takes_part(name));
        Vec::from_iter(convener.filter(|_| election.is_applicant()).and_then(address))
    }

    pub(crate) fn roll(&self) -> &Roll {
        self.election.roll()
    }

    /// Says whether it was news.
    pub(crate) fn take_roll(&mut self, roll: Roll) -> bool {
        self.election.take_roll(roll)
    }

    /// Who must be sent the roll, if this node has made a new one.
    pub(crate) fn poll_roll_addressees(&mut self) -> Option<Vec<A>> {
        let address = |name: &Name| self.census.addresses.get(name).cloned();
        let is_new = self.election.take_new_roll();
        is_new.then(|| self.election.voters().names().filter_map(address).collect())
    }

    pub(super) fn absent_voters(&self) -> Vec<Name> {
        self.election.voters().names().filter(|it| !self.census.takes_part(it)).cloned().collect()
    }

    pub(crate) fn write_off_absent<V>(&mut self, store: &Store<V>) -> Vec<Name> {
        let absent = self.absent_voters();
        self.longer_times.retain(|name, _| self.census.takes_part(name));
        if self.contact != Contact::Made {
            self.has_given_up_on_seeds = true;
        } else if !self.is_leaving && !self.has_quorum_at_hand() {
            // A quorum strikes the absent off by itself, and a list made here would rival its own.
            self.election.appoint(self.election.nominees(&self.census, self.checkpoint(store)));
        }
        absent
    }

    fn has_quorum_at_hand(&self) -> bool {
        self.election.has_prospects(|name| self.census.takes_part(name))
    }

    pub(crate) fn leave(&mut self) {
        self.is_leaving = true;
        self.census.present.remove(&self.me);
    }

    /// Whether this node is leaving, and those who stay need its answer to take over as voters.
    pub(crate) fn is_needed(&self) -> bool {
        let Self { me, election, census, .. } = self;
        self.is_leaving
            && election.voters().run(me).is_some()
            && election.voters().names().any(|name| census.takes_part(name))
            && census.peers.len() >= 2
            && !self.has_quorum_at_hand()
            && election.has_prospects(|name| name == me || census.addresses.contains_key(name))
    }
}
