//! A founder's part in the [founding](ordercast_protocol::founding) of its group.

use ordercast_protocol::{
    GroupId, Name, Start, Time,
    founding::{Charter, Founding, Hello, StateDigest},
};
use rand::Rng;

use crate::{context::Context, wire::Kind};

#[derive(Debug, Clone, Default)]
pub(crate) struct Founder {
    /// `None` at a member that only joins.
    founders: Option<Vec<Name>>,
    /// `None` once the member has a group.
    founding: Option<Founding>,
}

/// The first founder's decision.
pub(crate) struct Issued {
    pub(crate) charter: Charter,
    pub(crate) state: Option<StateDigest>,
    /// The other founders' greetings, which wait for an answer.
    pub(crate) hellos: Vec<Hello>,
}

impl Founder {
    pub(super) fn new(start: Start) -> Self {
        let founders = if let Start::Found(founders) = start { Some(founders) } else { None };
        Self { founders, founding: None }
    }

    /// The founders that this member was started with, unless it only joins.
    pub(super) fn founders(&self) -> Option<&[Name]> {
        self.founders.as_deref()
    }

    /// The founding under way.
    pub(crate) fn founding(&self) -> Option<&Founding> {
        self.founding.as_ref()
    }

    pub(crate) fn start(&mut self, cx: &mut Context) {
        let Some(founders) = self.founders.clone() else { return };
        let founding = Founding::new(cx.me.clone(), founders, GroupId(cx.rng.next_u64()));
        self.founding = Some(founding.under(&cx.config.founding, cx.now));
    }

    pub(super) fn stop(&mut self) {
        self.founding = None;
    }

    /// Starts the wait for a running group over, because there is a sign of one.
    pub(crate) fn listen(&mut self, cx: &Context) {
        if let Some(founding) = &mut self.founding {
            founding.listen(&cx.config.founding, cx.now);
        }
    }

    /// Ends the wait for a running group if that is due, and returns whether it did.
    pub(super) fn handle_timeout(&mut self, now: Time) -> bool {
        self.founding.as_mut().is_some_and(|founding| founding.handle_timeout(now))
    }

    pub(super) fn greeting(&self) -> Option<Kind> {
        self.founding().map(greeting)
    }

    pub(crate) fn handle_hello(
        &mut self,
        cx: &mut Context,
        hello: Hello,
        state: Option<StateDigest>,
    ) {
        let Some(founding) = &mut self.founding else { return };
        let (name, before) = (hello.member.name.clone(), founding.hello());
        founding.note_state(&name, state);
        if founding.handle_hello(hello) || founding.hello() != before {
            cx.send(name, greeting(founding));
        }
    }

    /// The charter, if this is the first founder and all the others have pledged to it.
    pub(crate) fn issue_charter(&self, cx: &Context) -> Option<Issued> {
        let founding = self.founding()?;
        let mut charter = founding.charter()?;
        charter.group = cx.config.founding.group_id(cx.now, charter.group.0);
        let hellos = founding.hellos().cloned().collect();
        Some(Issued { charter, state: founding.chosen_state(), hellos })
    }

    pub(crate) fn accepts(&self, charter: &Charter, ticket: u64) -> bool {
        self.founding().is_some_and(|founding| founding.accepts(charter, ticket))
    }

    /// Whether a founding is under way, and an answer with `ticket` is not to its latest greeting.
    pub(super) fn is_stale(&self, ticket: Option<u64>) -> bool {
        self.founding().is_some_and(|founding| Some(founding.hello().ticket) != ticket)
    }
}

fn greeting(founding: &Founding) -> Kind {
    Kind::hello(founding.hello(), founding.own_state())
}
