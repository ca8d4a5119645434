//! `ordercast node`: lines in, events out.

mod flags;
mod http;
mod input;
mod instruction;
mod readiness;
mod record;

use std::time::Duration;

use ordercast::{Event, PeerStatus, Receiver, Request, Sender};
use tokio::{
    sync::{Notify, mpsc},
    task::yield_now,
    time::sleep,
};

pub(crate) use self::flags::NodeFlags;
use self::{
    http::{Feed, HttpFlags},
    input::{Format, Input, Notice, Unanswered},
    readiness::Readiness,
    record::{Record, Said},
};
use crate::common::{Outcome, Output, Shutdown, exporter};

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
    /// How to read standard input
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t, ignore_case = true)]
    input: Format,
    /// Print no events, as when they are read over HTTP
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    http: HttpFlags,
}

pub(crate) async fn run(args: Args) -> Outcome {
    let mut shutdown = Shutdown::listen()?;
    let start = async {
        let (keys, tls) = args.flags.prepare().await?;
        let listener = args.http.listen(&args.flags, tls.clone()).await?;
        Outcome::Ok((args.flags.start_with((keys, tls)).await?, listener))
    };
    let ((sender, receiver), listener) = tokio::select! {
        started = start => started?,
        () = shutdown.requested() => return Ok(()),
    };
    exporter::show_readiness(sender.clone());
    let server = listener.map(|listener| listener.serve(sender.clone(), &args.flags));
    let ((notify, notices), unanswered) = (mpsc::channel(16), Unanswered::default());
    let input = Input {
        sender: sender.clone(),
        format: args.input,
        order: args.flags.order,
        max_message_bytes: args.flags.max_message_bytes,
        unanswered: unanswered.clone(),
        notices: notify,
    };
    let (input, counted) = (tokio::spawn(input.run()), Notify::new());
    let printer = Printer {
        args: &args,
        output: Output::stdout(),
        feed: server.as_ref().map(|server| &server.feed),
        printed: None,
        counted: &counted,
        unanswered,
    };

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
    let print = async {
        let outcome = printer.run(&sender, receiver, notices).await;
        if let Some(server) = &server {
            server.finish().await;
        }
        outcome
    };
    tokio::select! {
        outcome = print => outcome,
        outcome = leave_when_counted => outcome,
        outcome = leave_on_signal => outcome,
    }
}

/// Waits until every member that is heard has confirmed all that had been delivered here.
async fn others_hold_deliveries(sender: &Sender<()>) {
    let mut delivered = None;
    while let Ok(status) = sender.status().await {
        // While others go on sending the lag never reaches zero, but it stays behind the new messages.
        let newer = status.delivered - *delivered.get_or_insert(status.delivered);
        let is_heard = |peer: &&PeerStatus| peer.silent_for.is_some_and(|span| span < UNHEARD);
        let observers = status.view.as_ref().map_or(&[][..], |view| &view.observers);
        let is_voter = |peer: &&PeerStatus| observers.iter().all(|it| it.name != peer.name);
        if status.peers.iter().filter(is_heard).filter(is_voter).all(|peer| peer.lag <= newer) {
            break;
        }
        sleep(Duration::from_millis(5)).await;
    }
}

struct Printer<'a> {
    args: &'a Args,
    output: Output,
    feed: Option<&'a Feed>,
    /// Deliveries printed, counted from the first event.
    printed: Option<u64>,
    /// Notified when `--count` is reached.
    counted: &'a Notify,
    unanswered: Unanswered,
}

impl Printer<'_> {
    async fn run(
        mut self,
        sender: &Sender<()>,
        mut receiver: Receiver<()>,
        mut notices: mpsc::Receiver<Notice>,
    ) -> Outcome {
        let outcome = self.print_all(sender, &mut receiver, &mut notices).await;
        // Even with nowhere to print, a clean leave spares the others a timeout.
        sender.leave();
        while let Ok(Some(_)) = receiver.recv_raw().await {}
        outcome
    }

    async fn print_all(
        &mut self,
        sender: &Sender<()>,
        receiver: &mut Receiver<()>,
        notices: &mut mpsc::Receiver<Notice>,
    ) -> Outcome {
        let mut readiness = Readiness::new(sender);
        loop {
            tokio::select! {
                biased;
                Some(notice) = notices.recv(), if receiver.is_idle() => {
                    self.output.push(&Record::of_notice(&notice));
                }
                () = readiness.hear(), if readiness.is_asking() && receiver.is_idle() => {}
                event = receiver.recv_raw() => match event {
                    Ok(Some(Event::Request(request))) => self.print_request(request),
                    Ok(Some(event)) => {
                        readiness.note(&event);
                        self.print(&event);
                    }
                    Ok(None) => {
                        // The requests that were open have ended with the member.
                        yield_now().await;
                        while let Ok(notice) = notices.try_recv() {
                            self.output.push(&Record::of_notice(&notice));
                            yield_now().await;
                        }
                        return self.output.flush().await;
                    }
                    Err(failure) => {
                        // The cause of the stop matters more than a closed output.
                        let _ = self.output.flush().await;
                        return Err(failure.into());
                    }
                },
            }
            if readiness.take_due() && !self.is_done() {
                self.emit(&Record::Ready);
            }
            if receiver.is_idle() || self.output.is_full() {
                self.output.flush().await?;
            }
        }
    }

    /// For an event that does not concern standard input.
    fn emit(&mut self, record: &Record<'_>) {
        self.feed.iter().for_each(|feed| feed.push(record));
        if !self.args.quiet {
            self.output.push(record);
        }
    }

    fn is_done(&self) -> bool {
        self.printed.is_some() && self.printed == self.args.count
    }

    /// Only a line of JSON can reply, so otherwise the request is declined.
    fn print_request(
        &mut self,
        Request { from, payload, responder, .. }: Request<ordercast::Bytes>,
    ) {
        if self.args.input == Format::Json && !self.is_done() {
            let id = self.unanswered.add(responder);
            self.output.push(&Record::Request { id, said: Said::new(&from, &payload) });
        }
    }

    fn print(&mut self, event: &Event<ordercast::Bytes>) {
        let Some(record) = Record::of(event, &self.args.flags) else { return };
        match record {
            Record::Unconfirmed { .. } | Record::Direct(_) => return self.emit(&record),
            // A view after deliveries that were left out would misstate the history.
            _ if self.is_done() => return,
            _ => self.emit(&record),
        }
        *self.printed.get_or_insert(0) += u64::from(matches!(record, Record::Deliver { .. }));
        if self.is_done() {
            self.counted.notify_one();
        }
    }
}
