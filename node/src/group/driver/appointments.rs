//! Serves those who ask for a member to lead, vote or observe, and answers once it does.
//!
//! Each request first waits for a barrier. Otherwise a member that is a moment behind could take the
//! state before the last appointment for the outcome of this one.

use std::time::Instant;

use bytes::Bytes;
use ordercast_protocol::{Group, Ineligible, Level, Name, Office};
use tokio::sync::oneshot;

use super::Driver;
use crate::{
    AppointError,
    endpoint::{Operator, Transport},
    group::{
        order::Order,
        requests::{APPOINTMENT_WAIT, Reply},
    },
};

/// Any more are turned away as unsettled.
const MOST_AT_ONCE: usize = 256;

pub(super) enum Asker {
    Application(oneshot::Sender<Result<(), AppointError>>),
    Operator(Box<Operator>),
}

pub(super) struct Appointment {
    member: Name,
    office: Office,
    asker: Asker,
    deadline: Instant,
    awaited: Awaited,
}

enum Awaited {
    Level,
    /// The one with this number. The application need not have reached it, and so may wait for the
    /// outcome between two events.
    Barrier(u64),
    Outcome,
}

impl Asker {
    fn tell(self, transport: &mut Transport<'_>, outcome: Result<(), AppointError>) {
        match self {
            Self::Application(answer) => _ = answer.send(outcome),
            Self::Operator(operator) => Reply::of_appointment(outcome).send(transport, *operator),
        }
    }
}

impl<L: Group<Payload = Bytes>, D> Driver<L, D> {
    pub(super) fn request_appointment(
        &mut self,
        transport: &mut Transport<'_>,
        (member, office): (Name, Office),
        asker: Asker,
    ) {
        if self.profile.order != Order::Consensus {
            asker.tell(transport, Err(Ineligible::Unsupported.into()));
        } else if self.appointments.len() >= MOST_AT_ONCE {
            asker.tell(transport, Err(AppointError::Unsettled));
        } else {
            tracing::info!("asked to make {member} {office}");
            let (deadline, awaited) = (self.now + APPOINTMENT_WAIT, Awaited::Level);
            self.appointments.push(Appointment { member, office, asker, deadline, awaited });
        }
    }

    /// Returns whether the layer has been asked for anything.
    pub(super) fn serve_appointments(&mut self, transport: &mut Transport<'_>) -> bool {
        let mut has_asked = false;
        for mut appointment in std::mem::take(&mut self.appointments) {
            let before = std::mem::discriminant(&appointment.awaited);
            match self.advance_appointment(&mut appointment) {
                Ok(true) => appointment.asker.tell(transport, Ok(())),
                Err(cause) => appointment.asker.tell(transport, Err(cause)),
                Ok(false) if self.now >= appointment.deadline => {
                    appointment.asker.tell(transport, Err(AppointError::Unsettled));
                }
                Ok(false) => {
                    has_asked |= before != std::mem::discriminant(&appointment.awaited);
                    self.appointments.push(appointment);
                }
            }
        }
        has_asked
    }

    /// Takes one step, and returns whether the member has its office.
    fn advance_appointment(
        &mut self,
        Appointment { member, office, awaited, deadline, .. }: &mut Appointment,
    ) -> Result<bool, AppointError> {
        match awaited {
            Awaited::Level => {
                self.level.verdict.clone().map_or(Ok(()), Err)?;
                if self.layer.level() >= Level::SECOND && self.is_ready() && self.layer.barrier() {
                    *awaited = Awaited::Barrier(
                        self.application.handoff.await_barrier(oneshot::channel().0),
                    );
                }
            }
            Awaited::Barrier(number) => {
                if self.application.barriers_passed >= *number {
                    let until = self.time + deadline.saturating_duration_since(self.now);
                    self.layer.appoint(self.time, member, *office, until)?;
                    *awaited = Awaited::Outcome;
                }
            }
            Awaited::Outcome => {
                let Some(view) = &self.application.view else { return Ok(false) };
                let found = view.find(member).ok_or(Ineligible::NoSuchMember)?;
                return Ok(match office {
                    Office::Leader => self.layer.leader().as_ref() == Some(member),
                    _ => view.members.contains(found) == (*office == Office::Voter),
                });
            }
        }
        Ok(false)
    }
}
