//! `ordercast node`: lines in, events out.

mod flags;
mod readiness;
mod record;

use std::time::Duration;

use ordercast::{Event, PeerStatus, Receiver, SendError, Sender};
use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};

pub(crate) use self::flags::NodeFlags;
use self::{readiness::Readiness, record::Record};
use crate::common::{Line, Lines, Outcome, Output, Shutdown};

/// After a signal, the process ends by this time even if nobody reads its output.
const LAST_MOMENT: Duration = Duration::from_millis(4800);
/// A member this silent is no longer waited for.
const UNHEARD: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: NodeFlags,
    /// Print exactly this many deliveries, wait until the others hold them, and leave
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

pub(crate) async fn run(args: Args) -> Outcome {
    let mut shutdown = Shutdown::listen()?;
    let (sender, receiver) = tokio::select! {
        started = args.flags.start() => started?,
        () = shutdown.requested() => return Ok(()),
    };
    let (complain, complaints) = mpsc::channel(16);
    let input = tokio::spawn(send_lines(sender.clone(), args.flags.max_message_bytes, complain));
    let counted = Notify::new();
    let printer =
        Printer { args: &args, output: Output::stdout(), printed: None, counted: &counted };

    let leave_when_counted = async {
        counted.notified().await;
        input.abort();
        others_hold_deliveries(&sender).await;
        sender.leave();
        std::future::pending().await
    };
    let leave_on_signal = async {
        shutdown.requested().await;
        sender.leave();
        sleep(LAST_MOMENT).await;
        tracing::warn!("leaving with events unprinted, as standard output takes no more");
        Ok(())
    };
    tokio::select! {
        outcome = printer.run(&sender, receiver, complaints) => outcome,
        outcome = leave_when_counted => outcome,
        outcome = leave_on_signal => outcome,
    }
}

async fn send_lines(sender: Sender<()>, limit: usize, complain: mpsc::Sender<String>) {
    let mut lines = Lines::stdin(limit);
    for number in 1u64.. {
        match lines.next().await {
            Ok(Some(Line::Text(line))) => match sender.send_raw(&line).await {
                Ok(()) => {}
                Err(SendError::Gap) => {
                    let fault = format!(
                        "line {number} and all after it were not sent: an earlier line is \
                         unconfirmed (--stop-at-gap)"
                    );
                    let _ = complain.send(fault).await;
                    break;
                }
                // The member is leaving.
                Err(_) => break,
            },
            Ok(None) => break,
            Ok(Some(Line::TooLong { number, bytes })) => {
                let fault = format!(
                    "line {number} was not sent: it has {bytes} bytes, and the limit \
                     (--max-message-bytes) is {limit}"
                );
                let _ = complain.send(fault).await;
            }
            Err(error) => {
                let _ = complain.send(format!("cannot read standard input: {error}")).await;
                break;
            }
        }
    }
}

/// Waits until every member that is heard has confirmed all that had been delivered here.
async fn others_hold_deliveries(sender: &Sender<()>) {
    let mut delivered = None;
    while let Ok(status) = sender.status().await {
        // While others go on sending the lag never reaches zero, but it stays behind the new messages.
        let newer = status.delivered - *delivered.get_or_insert(status.delivered);
        let is_heard = |peer: &&PeerStatus| peer.silent_for.is_some_and(|span| span < UNHEARD);
        if status.peers.iter().filter(is_heard).all(|peer| peer.lag <= newer) {
            break;
        }
        sleep(Duration::from_millis(5)).await;
    }
}

struct Printer<'a> {
    args: &'a Args,
    output: Output,
    /// Deliveries printed, counted from the first event.
    printed: Option<u64>,
    /// Notified when `--count` is reached.
    counted: &'a Notify,
}

impl Printer<'_> {
    async fn run(
        mut self,
        sender: &Sender<()>,
        mut receiver: Receiver<()>,
        mut complaints: mpsc::Receiver<String>,
    ) -> Outcome {
        let outcome = self.print_all(sender, &mut receiver, &mut complaints).await;
        // Even with nowhere to print, a clean leave spares the others a timeout.
        sender.leave();
        while let Ok(Some(_)) = receiver.recv_raw().await {}
        outcome
    }

    async fn print_all(
        &mut self,
        sender: &Sender<()>,
        receiver: &mut Receiver<()>,
        complaints: &mut mpsc::Receiver<String>,
    ) -> Outcome {
        let mut readiness = Readiness::new(sender);
        loop {
            tokio::select! {
                biased;
                Some(message) = complaints.recv(), if receiver.is_idle() => {
                    self.output.push(&Record::Error { message: &message });
                }
                () = readiness.hear(), if readiness.is_asking() && receiver.is_idle() => {}
                event = receiver.recv_raw() => match event {
                    Ok(Some(event)) => {
                        readiness.note(&event);
                        self.print(&event);
                    }
                    Ok(None) => return self.output.flush().await,
                    Err(failure) => {
                        // The cause of the stop matters more than a closed output.
                        let _ = self.output.flush().await;
                        return Err(failure.into());
                    }
                },
            }
            if readiness.take_due() && !self.is_done() {
                self.output.push(&Record::Ready);
            }
            if receiver.is_idle() || self.output.is_full() {
                self.output.flush().await?;
            }
        }
    }

    fn is_done(&self) -> bool {
        self.printed.is_some() && self.printed == self.args.count
    }

    fn print(&mut self, event: &Event<ordercast::Bytes>) {
        let Some(record) = Record::of(event, &self.args.flags) else { return };
        match record {
            Record::Unconfirmed { .. } => return self.output.push(&record),
            // A view after deliveries that were left out would misstate the history.
            _ if self.is_done() => return,
            _ => self.output.push(&record),
        }
        *self.printed.get_or_insert(0) += u64::from(matches!(record, Record::Deliver { .. }));
        if self.is_done() {
            self.counted.notify_one();
        }
    }
}
