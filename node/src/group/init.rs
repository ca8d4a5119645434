//! Carries the questions and answers of an [`Init`], and keeps this member's pledge on its disk.

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use ordercast_protocol::{
    MAX_MEMBERS, Name,
    founding::{Answer, Attempt, Init, Pledger, Question, Stance},
};
use tokio::{
    sync::{Mutex, Semaphore},
    task::{JoinSet, spawn_blocking},
    time::timeout,
};
use tracing::Instrument;

use super::{
    call::{Call, Calls},
    remote::Remote,
    requests::INIT_WAIT,
    sources::Sources,
};
use crate::{InitError, datadir::PledgeFile, endpoint::Settings, random};

/// Each waits with a connection while an earlier one is written to the disk.
const MOST_QUESTIONS: usize = 64;
/// What is left of [`INIT_WAIT`] for the founding itself.
const FOUNDING: Duration = Duration::from_secs(10);

pub(super) struct Initiator {
    group: Name,
    calls: Calls,
    sources: Sources,
    /// Why this member never founds on request, if that is so.
    prohibition: Option<String>,
    /// It is held while the member's stance is read or changed, so that an answer is of one moment.
    pledger: Mutex<Pledger>,
    file: Option<PledgeFile>,
    questions: Semaphore,
}

/// Where a question goes.
#[derive(Clone, Copy)]
enum Addressee {
    Own,
    At(SocketAddr),
}

impl fmt::Display for Addressee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own => f.write_str("the member itself"),
            Self::At(address) => address.fmt(f),
        }
    }
}

impl Initiator {
    pub(super) fn new(
        (group, calls): (Name, Calls),
        (sources, prohibition): (Sources, Option<String>),
        (pledger, file): (Pledger, Option<PledgeFile>),
    ) -> Arc<Self> {
        let (pledger, questions) = (Mutex::new(pledger), Semaphore::new(MOST_QUESTIONS));
        Arc::new(Self { group, calls, sources, prohibition, pledger, file, questions })
    }

    pub(super) fn may_found(&self) -> bool {
        self.prohibition.is_none()
    }

    /// A pledge counts only once it is on the disk, so this must not be cancelled.
    pub(super) async fn answer(&self, question: Question) -> Result<Answer, String> {
        let _turn = self.questions.try_acquire().or(Err("it has too many questions to answer"))?;
        let mut pledger = self.pledger.lock().await;
        let stance = self.calls.call(Call::Stance).await.map_err(|it| it.to_string())?;
        let mut next = pledger.clone();
        let answer = next.answer(question, stance);
        let pledge = next.pledge().filter(|_| next != *pledger).cloned();
        if let Some((file, pledge)) = self.file.clone().zip(pledge) {
            let stored = spawn_blocking(move || file.store(&pledge)).await;
            let stored = stored.map_err(|it| it.to_string())?;
            stored.map_err(|cause| format!("it cannot store its pledge: {cause}"))?;
        }
        *pledger = next;
        Ok(answer)
    }

    /// The attempt would never end if this were cancelled.
    pub(super) async fn init(
        self: Arc<Self>,
        settings: Settings,
        expected: Option<usize>,
    ) -> Result<(), InitError> {
        if self.calls.call(Call::Stance).await? == Stance::InGroup {
            return Err(InitError::Founded("it knows a group already".into()));
        } else if let Some(cause) = &self.prohibition {
            return Err(InitError::Refused(cause.clone()));
        } else if expected.is_some_and(|size| !(1..=MAX_MEMBERS).contains(&size)) {
            return Err(InitError::Refused(format!("a group has 1 to {MAX_MEMBERS} members")));
        }
        let attempt = self.pledger.lock().await.begin(random());
        let attempt =
            attempt.ok_or(InitError::Refused("another `init` is under way there".into()))?;
        let pledged =
            timeout(INIT_WAIT - FOUNDING, self.collect(attempt, settings, expected)).await;
        let mut pledger = self.pledger.lock().await;
        let has_founded = matches!(pledged, Ok(Ok(()))) && self.calls.call(Call::Found).await?;
        pledger.end();
        drop(pledger);
        pledged
            .or(Err(InitError::Refused("the others have not all answered in time".into())))??;
        if !has_founded {
            return Err(InitError::Refused("it has just found a group, or is leaving".into()));
        }
        tracing::info!("founded a group on request");
        Ok(self.calls.call(Call::Ready).await?)
    }

    async fn collect(
        self: &Arc<Self>,
        attempt: Attempt,
        settings: Settings,
        expected: Option<usize>,
    ) -> Result<(), InitError> {
        let listing = self.sources.list().await;
        if !listing.faults.is_empty() {
            return Err(InitError::Refused(listing.faults.join("; ")));
        }
        let others = listing.addresses.into_iter().map(Addressee::At);
        let mut init = Init::new(attempt, others.chain([Addressee::Own]).collect(), expected);
        while let Some((addressees, question)) = init.next_round() {
            let ask = |(index, to): (usize, &Addressee)| {
                let asking = self.clone().ask(*to, question.clone(), settings.clone());
                async move { (index, asking.await) }.in_current_span()
            };
            let mut answers =
                JoinSet::from_iter(addressees.iter().enumerate().map(ask)).join_all().await;
            answers.sort_by_key(|(index, _)| *index);
            init.advance(answers.into_iter().map(|(_, answer)| answer).collect())?;
        }
        Ok(())
    }

    async fn ask(
        self: Arc<Self>,
        to: Addressee,
        question: Question,
        settings: Settings,
    ) -> Result<Answer, String> {
        let Addressee::At(address) = to else {
            let answer = tokio::spawn(async move { self.answer(question).await });
            return answer.await.map_err(|it| it.to_string())?;
        };
        Remote::with(address.into(), self.group.clone(), settings).pledge(question).await
    }
}
