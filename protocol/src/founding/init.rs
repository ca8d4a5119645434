//! Founding on request, among members that all only join.
//!
//! The member that is asked founds a group of one once every address on its list has pledged to this
//! attempt, and the pledgers are a majority of the members that are expected. A member pledges to one
//! attempt at a time, and two majorities share a member, so at most one attempt succeeds.
//!
//! A pledge never expires, since no timeout can show that its attempt has founded nothing. Only the
//! attempt's own member can: asked *after* the pledge was seen, it knows no group and no longer runs
//! that attempt. If it has lost its memory since, it may have founded a group that lives on in others,
//! so then every expected member must say that it knows none.

use alloc::{
    collections::BTreeSet,
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::fmt::Display;

use super::pledge::{Answer, Attempt, Question, Stance};
use crate::Name;

/// One attempt to found, in rounds of questions to addresses of type `A`.
#[derive(Debug, Clone)]
pub struct Init<A> {
    attempt: Attempt,
    expected: Option<usize>,
    addresses: Vec<A>,
    round: Round,
    /// The pledges that the first round saw, and later those of them that are void.
    earlier: Vec<Attempt>,
    pledgers: BTreeSet<Name>,
}

#[derive(Debug, Clone, Copy)]
enum Round {
    /// Nobody pledges yet, so an attempt that cannot succeed leaves nothing behind.
    Survey,
    /// The same again, for a verdict on the pledges that were seen.
    Review,
    /// The address with this index is asked to pledge. All attempts ask in the order of the members'
    /// names, so that of two at once, one gets through.
    Pledge(usize),
}

/// Why an attempt founds no group. `Display` names each member that stands in its way.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", objections.join("; "))]
pub struct Refusal {
    objections: Vec<String>,
    is_founded: bool,
}

impl Refusal {
    /// Whether a member knows a group already, so that no later attempt is needed.
    pub fn is_founded(&self) -> bool {
        self.is_founded
    }

    fn unless(is_fine: bool, objection: impl FnOnce() -> String) -> Result<(), Self> {
        let refusal = || Self { objections: Vec::from([objection()]), is_founded: false };
        is_fine.then_some(()).ok_or_else(refusal)
    }
}

impl<A: Clone + Display> Init<A> {
    /// `addresses` must include one of the member that makes the attempt.
    pub fn new(attempt: Attempt, addresses: Vec<A>, expected: Option<usize>) -> Self {
        let (earlier, pledgers) = Default::default();
        Self { attempt, expected, addresses, round: Round::Survey, earlier, pledgers }
    }

    /// Whom to ask next, side by side, and what. `None` says that the member may found.
    pub fn next_round(&self) -> Option<(&[A], Question)> {
        let Round::Pledge(index) = self.round else {
            return Some((&self.addresses, Question { attempt: None, void: Vec::new() }));
        };
        let question = Question { attempt: Some(self.attempt.clone()), void: self.earlier.clone() };
        Some((self.addresses.get(index..=index)?, question))
    }

    /// Takes the answer from each address of that round, or why there is none.
    ///
    /// # Errors
    /// The attempt is over.
    ///
    /// # Panics
    /// If there is not one for each.
    pub fn advance(&mut self, answers: Vec<Result<Answer, String>>) -> Result<(), Refusal> {
        let asked = self.next_round().map_or(&[][..], |(asked, _)| asked);
        assert_eq!(asked.len(), answers.len(), "each address has an outcome");
        let answers = all_seeking(asked, answers)?;
        if let Round::Pledge(index) = self.round {
            self.round = Round::Pledge(index + 1);
            return self.take_pledge(&answers[0]);
        }
        let names = BTreeSet::from_iter(answers.iter().map(|answer| answer.name.clone()));
        self.check_majority(&names)?;
        if let Round::Survey = self.round {
            self.earlier = answers.iter().filter_map(|answer| answer.pledge.clone()).collect();
            self.earlier.dedup();
            if !self.earlier.is_empty() {
                self.round = Round::Review;
                return Ok(());
            }
        }
        let are_all_here = self.expected.is_none_or(|expected| names.len() >= expected);
        self.earlier.iter().try_for_each(|earlier| check_void(earlier, &answers, are_all_here))?;
        let mut by_name = Vec::from_iter(answers.iter().zip(self.addresses.drain(..)));
        by_name.sort_by_key(|(answer, _)| &answer.name);
        self.addresses = by_name.into_iter().map(|(_, address)| address).collect();
        self.round = Round::Pledge(0);
        Ok(())
    }

    fn take_pledge(&mut self, Answer { name, pledge, .. }: &Answer) -> Result<(), Refusal> {
        Refusal::unless(pledge.as_ref() == Some(&self.attempt), || {
            let rival = pledge.as_ref().map_or("another".into(), |it| it.name.to_string());
            format!("{name} has just pledged itself to an `init` at {rival}")
        })?;
        self.pledgers.insert(name.clone());
        // Other processes may have taken the addresses since the survey.
        if self.next_round().is_none() { self.check_majority(&self.pledgers) } else { Ok(()) }
    }

    fn check_majority(&self, names: &BTreeSet<Name>) -> Result<(), Refusal> {
        let expected = self.expected.unwrap_or(1);
        Refusal::unless(names.len() > expected / 2, || {
            format!(
                "a majority of {expected} members is {}, and the addresses to join through lead \
                 only to {}",
                expected / 2 + 1,
                Vec::from_iter(names.iter().map(Name::as_str)).join(", ")
            )
        })
    }
}

fn all_seeking(
    asked: &[impl Display],
    answers: Vec<Result<Answer, String>>,
) -> Result<Vec<Answer>, Refusal> {
    let objection = |(address, answer): (_, &Result<Answer, String>)| match answer {
        Ok(Answer { stance: Stance::Seeking, .. }) => None,
        Ok(Answer { stance: Stance::InGroup, name, .. }) => {
            Some(format!("{name} knows a group already"))
        }
        Ok(Answer { stance: Stance::Founder, name, .. }) => {
            Some(format!("{name} is a founder, and will found a group by itself"))
        }
        Err(cause) => Some(format!("{address} has not answered: {cause}")),
    };
    let objections = BTreeSet::from_iter(asked.iter().zip(&answers).filter_map(objection));
    if objections.is_empty() {
        return Ok(answers.into_iter().flatten().collect());
    }
    let is_founded = answers.iter().flatten().any(|answer| answer.stance == Stance::InGroup);
    Err(Refusal { objections: objections.into_iter().collect(), is_founded })
}

/// `answers` were all asked for after `earlier` was seen, and none knows a group.
fn check_void(earlier: &Attempt, answers: &[Answer], are_all_here: bool) -> Result<(), Refusal> {
    let (name, namesakes) = (&earlier.name, answers.iter().filter(|it| it.name == earlier.name));
    if let Some(own) = namesakes.clone().find(|it| it.incarnation == earlier.incarnation) {
        let is_over = own.leads != Some(earlier.number);
        return Refusal::unless(is_over, || format!("an `init` at {name} is under way"));
    }
    Refusal::unless(namesakes.count() > 0 && are_all_here, || {
        let pledged = answers.iter().filter(|answer| answer.pledge.as_ref() == Some(earlier));
        let pledged = BTreeSet::from_iter(pledged.map(|answer| answer.name.as_str()));
        format!(
            "an earlier `init` at {name} has the pledge of {}, and may have founded a group: {name} \
             must answer, and if it has lost its data, so must every expected member",
            Vec::from_iter(pledged).join(", ")
        )
    })
}
