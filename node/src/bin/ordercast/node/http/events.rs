//! `GET /events`: what the log has after a position, and then the feed.

use std::{io, pin::pin, sync::Arc};

use http_body_util::{
    Either,
    channel::{Channel, Sender},
};
use hyper::header::{ACCEPT, CACHE_CONTROL};
use ordercast::{Bytes, HistoryError, Order};
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    connections::Connection,
    feed::Lines,
    framer::{Format, Framer, Line},
    limits,
    reply::{self, Refusal, Request, Response},
    resumption::{Resumption, Stay},
    routes::Service,
};
use crate::node::record::Record;

const SERVER_SENT: &str = "text/event-stream";

impl Service {
    pub(super) async fn stream(
        self: &Arc<Self>,
        request: Request,
        connection: &Arc<Connection>,
    ) -> Result<Response, Refusal> {
        let Resumption { after, group } = Resumption::of(&request)?;
        if after.is_some() && !self.order.is_total() {
            return Err(Refusal::invalid(format!("a {} group has no positions", self.order)));
        }
        let full =
            |_| Refusal::unavailable(format!("{} streams are open already", limits::STREAMS));
        let room = self.streams.clone().try_acquire_owned().map_err(full)?;
        let stay = match group {
            Some(group) => {
                let _busy = connection.keep_open();
                Some(self.stay_in(group).await?)
            }
            None => None,
        };
        let accepted = request.headers().get_all(ACCEPT).iter().filter_map(|it| it.to_str().ok());
        let (format, content_type) =
            match accepted.map(str::to_ascii_lowercase).any(|it| it.contains(SERVER_SENT)) {
                true => (Format::ServerSent, SERVER_SENT),
                false => (Format::JsonLines, "application/x-ndjson"),
            };
        let (feed, (client, body)) = (self.feed.subscribe(), Channel::new(1));
        let (reached, end) = (feed.borrow().reached(), feed.borrow().end());
        let framer = Framer::new(format, after.unwrap_or(reached));
        let stream =
            Stream { service: self.clone(), feed, stay, framer, client, unsent: None, begun: None };
        connection.run_beside(async move {
            let _room = room;
            stream.run(after.is_none().then_some(end)).await
        });
        Ok(reply::with_header(
            reply::of_type(content_type, Either::Right(body)),
            CACHE_CONTROL,
            "no-store",
        ))
    }
}

struct Stream {
    service: Arc<Service>,
    feed: watch::Receiver<Lines>,
    /// It ends with this, if the client has named a group.
    stay: Option<Stay>,
    framer: Framer,
    client: Sender<Bytes, io::Error>,
    /// A chunk that the client did not take in time.
    unsent: Option<Bytes>,
    /// The event that it is in the midst of, if there is room to keep that.
    begun: Option<(Line, OwnedSemaphorePermit)>,
}

enum End {
    /// The client or the member has gone.
    Over,
    Lagged,
    /// The log cannot be read, or the member may be in another group than the client has named.
    Failed,
}

impl Stream {
    /// `line` is the number in the feed to start from, if that is known. Returns whether the stream has
    /// ended between two events, so that its connection can be kept.
    async fn run(mut self, line: Option<u64>) -> bool {
        let start = match line {
            Some(line) => Ok(line),
            None => self.catch_up().await,
        };
        let end = match start {
            Ok(line) => self.follow(line).await,
            Err(end) => end,
        };
        let is_whole = match end {
            End::Over => true,
            End::Lagged => matches!(timeout(limits::LAST_WORD, self.cut_off()).await, Ok(Some(()))),
            End::Failed => false,
        };
        if !is_whole {
            self.client.abort(io::ErrorKind::Interrupted.into());
        }
        is_whole
    }

    /// Finishes the event under way, and says where to resume.
    async fn cut_off(&mut self) -> Option<()> {
        self.client.send_data(self.unsent.take().unwrap_or_default()).await.ok()?;
        while self.framer.is_within_line() {
            self.framer.push(&self.begun.as_ref()?.0);
            self.client.send_data(self.framer.take()).await.ok()?;
        }
        let resume_after = self.service.order.is_total().then_some(self.framer.position);
        self.framer.push(&Line::of(&Record::Lagged { resume_after }));
        self.client.send_data(self.framer.take()).await.ok()
    }

    /// Call this with the line that the framer is within, if any, before each chunk is sent.
    fn keep(&mut self, line: Option<Line>) {
        let is_kept =
            |kept: &Line| line.as_ref().is_some_and(|it| it.json.as_ptr() == kept.json.as_ptr());
        self.begun = self.begun.take().filter(|(kept, _)| is_kept(kept)).or_else(|| {
            let bytes = u32::try_from(line.as_ref()?.json.len()).ok()?;
            line.clone().zip(self.service.begun.clone().try_acquire_many_owned(bytes).ok())
        });
    }

    /// Sends what comes before the feed, and gives the number of the line to go on from.
    async fn catch_up(&mut self) -> Result<u64, End> {
        loop {
            let found = self.feed.borrow().find(self.framer.position);
            self.check_feed()?;
            let feed_start = match found {
                Ok(line) => {
                    self.framer.is_ahead = true;
                    return Ok(line);
                }
                Err(position) => position,
            };
            if self.service.order != Order::Consensus {
                self.send(&Record::Snapshot { position: Some(feed_start) }).await?;
                self.flush().await?;
                continue;
            }
            let before = self.framer.position;
            self.send_history().await?;
            // A member that resumes after a position may have yet to catch up to that.
            if self.framer.position == before {
                sleep(limits::LOG_POLL).await;
            }
        }
    }

    /// Reads the log until the feed can take over, the log has no more, or it is another's turn.
    async fn send_history(&mut self) -> Result<(), End> {
        let service = self.service.clone();
        let _turn = service.histories.acquire().await;
        let mut history = service.sender.history(self.framer.position).await.map_err(end)?;
        self.check_log().await?;
        if history.position() > self.framer.position {
            self.send(&Record::Snapshot { position: Some(history.position()) }).await?;
            self.flush().await?;
        }
        let mut turn_end = None;
        while self.feed.borrow().find(self.framer.position).is_err() {
            let batch = history.next_batch().await.map_err(end)?;
            self.check_log().await?;
            // Finding the first message can take a turn's time by itself.
            let turn_end = *turn_end.get_or_insert_with(|| Instant::now() + limits::TURN);
            if batch.is_empty() {
                break;
            }
            for delivery in batch {
                self.send(&Record::of_delivery(&delivery)).await?;
                if service.histories.available_permits() == 0 && Instant::now() > turn_end {
                    return self.flush().await;
                }
            }
            self.flush().await?;
        }
        Ok(())
    }

    /// Call this between reading the feed and sending what was read.
    fn check_feed(&self) -> Result<(), End> {
        match self.stay {
            Some(stay) if stay.departures != self.service.feed.departures() => Err(End::Failed),
            _ => Ok(()),
        }
    }

    /// The same for the log, which is ahead of the feed.
    async fn check_log(&self) -> Result<(), End> {
        match self.stay {
            Some(stay) if Some(stay.group) != self.service.group_id().await => Err(End::Failed),
            _ => Ok(()),
        }
    }

    async fn send(&mut self, record: &Record<'_>) -> Result<(), End> {
        let line = Line::of(record);
        while !self.framer.push(&line) {
            self.keep(self.framer.is_within_line().then(|| line.clone()));
            self.flush().await?;
        }
        Ok(())
    }

    /// Others may be waiting to read the log, so this gives the client only so long.
    async fn flush(&mut self) -> Result<(), End> {
        let chunk = self.unsent.insert(self.framer.take()).clone();
        let sent = timeout(limits::STALL, self.client.send_data(chunk)).await;
        sent.or(Err(End::Lagged))?.or(Err(End::Over))?;
        self.unsent = None;
        Ok(())
    }

    async fn follow(&mut self, mut line: u64) -> End {
        loop {
            let (begun, has_ended) = {
                let lines = self.feed.borrow_and_update();
                if lines.has_dropped(line) {
                    return End::Lagged;
                }
                line = lines.read(line, &mut self.framer);
                (self.framer.is_within_line().then(|| lines.get(line).clone()), lines.has_ended)
            };
            if let Err(end) = self.check_feed() {
                return end;
            }
            self.keep(begun);
            let mut chunk = self.framer.take();
            if chunk.is_empty() {
                if has_ended {
                    return End::Over;
                }
                let is_quiet = timeout(limits::KEEPALIVE, self.feed.changed()).await.is_err();
                if !is_quiet || self.framer.format != Format::ServerSent {
                    continue;
                }
                chunk = Bytes::from_static(b":\n\n");
            }
            // A client that takes nothing is looked at only now and then, and so costs nothing.
            let mut sending = pin!(self.client.send_data(chunk.clone()));
            loop {
                match timeout(limits::STALL, &mut sending).await {
                    Ok(Ok(())) => break,
                    Ok(Err(_)) => return End::Over,
                    Err(_) if self.feed.borrow().has_dropped(line) => {
                        self.unsent = Some(chunk);
                        return End::Lagged;
                    }
                    Err(_) => {}
                }
            }
        }
    }
}

fn end(error: HistoryError) -> End {
    match error {
        HistoryError::Overtaken => End::Lagged,
        HistoryError::Stopped(_) => End::Over,
        error => {
            tracing::error!("a stream of events ends: {error}");
            End::Failed
        }
    }
}
