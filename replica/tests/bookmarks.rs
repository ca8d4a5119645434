//! A machine on disk that crashes at any moment comes back with the state of one that did not.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use ordercast_protocol::{Delivery, Event, Incarnation, Level, Member, Run, RunId, Time, View};
use ordercast_replica::{
    Context, Machine, Parts, StoredMachine, Timestamp,
    driver::{Encoded, Now, Replicator, Saved, Settings, Stop},
};

const OURS: Incarnation = Incarnation(7);

/// Every transaction so far: the lines, and the bookmark.
type Disk = Arc<Mutex<Vec<(Vec<usize>, Vec<u8>)>>>;
type Copy = Replicator<Lengths, ()>;

struct Lengths(Vec<usize>, Disk);

impl Machine for Lengths {
    type Command = Bytes;
    type Output = ();
    type Snapshot = Vec<usize>;

    fn apply(&mut self, command: Bytes, context: &mut Context<'_>) {
        self.0.push(command.len());
        context.set_timer(context.position(), Duration::from_secs(3));
    }

    fn on_timer(&mut self, key: u64, _: &mut Context<'_>) {
        self.0.push(key as usize);
    }

    fn snapshot(&self) -> Vec<usize> {
        self.0.clone()
    }

    fn restore(&mut self, lengths: Vec<usize>) {
        self.0 = lengths;
    }

    fn snapshot_parts(&self, _: u32) -> Option<Parts<Vec<usize>>> {
        Some(Box::new(self.0.clone().into_iter().map(|length| vec![length])))
    }

    /// Each part is a transaction of its own, under whichever bookmark was stored last.
    fn restore_parts(&mut self, parts: &mut dyn Iterator<Item = Vec<usize>>) {
        self.0.clear();
        for part in parts {
            self.0.extend(part);
            self.save(&self.bookmark().unwrap());
        }
    }
}

impl StoredMachine for Lengths {
    fn save(&mut self, bookmark: &[u8]) {
        self.1.lock().unwrap().push((self.0.clone(), bookmark.into()));
    }

    fn bookmark(&self) -> Option<Vec<u8>> {
        self.1.lock().unwrap().last().map(|(_, bookmark)| bookmark.clone())
    }
}

fn start(transactions: &[(Vec<usize>, Vec<u8>)], incarnation: Incarnation) -> (Copy, Disk) {
    start_skipping(transactions, incarnation, &[])
}

fn start_skipping(
    transactions: &[(Vec<usize>, Vec<u8>)],
    incarnation: Incarnation,
    positions: &[u64],
) -> (Copy, Disk) {
    let disk = Disk::new(Mutex::new(transactions.into()));
    let machine =
        Lengths(transactions.last().map(|it| it.0.clone()).unwrap_or_default(), disk.clone());
    let mut settings = Settings::new("a".parse().unwrap(), 1);
    settings.skipped.extend(positions);
    let mut copy = Replicator::stored(machine, settings).unwrap();
    copy.bind(incarnation);
    (copy, disk)
}

/// Runs a group of one. Gives its log, and a snapshot with its position from halfway.
fn history(copy: &mut Copy) -> (Vec<Delivery<Bytes, Run>>, (u64, Bytes)) {
    let (me, mut log, mut snapshot) =
        (Member::new("a".parse().unwrap(), OURS, ""), Vec::new(), None);
    copy.handle_event(Event::Level(Level::SECOND)).unwrap();
    copy.handle_event(Event::View(View::new(1, vec![me.clone()]))).unwrap();
    for step in 0..40 {
        let elapsed = Duration::from_millis(500 * step);
        let now =
            Now { monotonic: Time::ZERO + elapsed, calendar: Timestamp::UNIX_EPOCH + elapsed };
        let command = Encoded::new::<Lengths>(
            &vec![0; 200_000 + step as usize].into(),
            None,
            &copy.summary(),
        );
        copy.submit(command.unwrap(), now.monotonic, now.monotonic + Duration::from_secs(60), ());
        let mut sent = Vec::new();
        copy.transmit(now, |message| {
            sent.push(Bytes::copy_from_slice(message));
            true
        });
        for message in sent {
            let position = log.len() as u64 + 1;
            let delivery =
                Delivery::new(Run { name: me.name.clone(), id: RunId(1) }, position, message);
            log.push(delivery.at(Some(position)));
            copy.handle_event(Event::Deliver(log[log.len() - 1].clone().own(true))).unwrap();
        }
        snapshot =
            snapshot.or_else(|| (step == 20).then(|| (copy.position(), copy.snapshot().unwrap())));
    }
    (log, snapshot.unwrap())
}

fn unapplied(copy: &Copy, log: &[Delivery<Bytes, Run>]) -> Vec<Event<Bytes, Run>> {
    log[copy.position() as usize..].iter().cloned().map(Event::Deliver).collect()
}

fn replay(copy: &mut Copy, log: &[Delivery<Bytes, Run>]) -> Result<(), Stop> {
    unapplied(copy, log).into_iter().try_for_each(|event| copy.handle_event(event))
}

#[test]
fn after_any_transaction_the_rest_of_the_log_or_a_snapshot_gives_the_same_state() {
    let (mut original, first) = start(&[], OURS);
    let (log, (position, state)) = history(&mut original);
    let snapshot = Event::Snapshot { position: Some(position), state };
    let (mut joiner, second) = start(&first.lock().unwrap()[..1], OURS);
    joiner.handle_event(snapshot.clone()).unwrap();
    replay(&mut joiner, &log).unwrap();
    let (mut founder, third) = start(&[], OURS);
    let state = founder.snapshot().unwrap();
    founder.handle_event(Event::Snapshot { position: Some(0), state }).unwrap();

    let (mut resumed, mut void) = (0, 0);
    for disk in [first, second, third].map(|disk| disk.lock().unwrap().clone()) {
        for (count, incarnation) in
            (0..=disk.len()).flat_map(|it| [(it, OURS), (it, Incarnation(8))])
        {
            let (mut copy, _) = start(&disk[..count], incarnation);
            if count == 0 || matches!(copy.saved(), Saved::Position(it, _) if it == incarnation) {
                resumed += usize::from(copy.position() > 0);
                // With a bookmark, a start is not shown the snapshot that the log begins with.
                if count > 0 {
                    assert_eq!(unapplied(&copy, &log).iter().try_for_each(copy.vetter()), Ok(()));
                }
            } else {
                void += usize::from(incarnation == OURS);
                assert_eq!(replay(&mut copy, &log), Err(Stop::NoState));
                assert_eq!(copy.snapshot(), Err(Stop::NoState));
                copy.handle_event(snapshot.clone()).unwrap();
            }
            replay(&mut copy, &log).unwrap();
            assert!(copy.snapshot() == original.snapshot(), "after {count} transactions");
        }
    }
    assert!(resumed > 5 && void > 5 && original.machine().0.len() > 60);
}

#[test]
fn a_snapshot_in_parts_that_is_cut_short_anywhere_stops_the_replica_and_leaves_the_store_void() {
    let (_, (position, state)) = history(&mut start(&[], OURS).0);
    for length in 0..state.len() {
        let (mut copy, disk) = start(&[], OURS);
        let state = state.slice(..length);
        assert!(copy.handle_event(Event::Snapshot { position: Some(position), state }).is_err());
        copy.save();
        let saved = start(&disk.lock().unwrap(), OURS).0.saved();
        assert!(!matches!(saved, Saved::Position(_, 1..)), "{length} bytes");
    }
}

#[test]
fn a_machine_that_stops_before_any_event_has_saved_nothing() {
    let (mut copy, disk) = start(&[], OURS);
    copy.save();
    assert_eq!(start(&disk.lock().unwrap(), OURS).0.saved(), Saved::Nothing);
}

/// Both were written during [`history`], and must be read for good.
#[test]
fn a_stored_bookmark_and_a_stored_snapshot_in_parts_still_open() {
    let (mut original, disk) = start(&[], OURS);
    let (log, (position, _)) = history(&mut original);
    let bookmark = include_bytes!("fixtures/bookmark-format-1").to_vec();
    let saved = |transaction: &(_, _)| start(std::slice::from_ref(transaction), OURS).0.saved();
    let wanted = saved(&(Vec::new(), bookmark.clone()));
    let transaction = disk.lock().unwrap().iter().find(|it| saved(it) == wanted).unwrap().clone();
    let state = Bytes::from_static(include_bytes!("fixtures/parts-format-1"));
    let (resumed, _) = start(&[(transaction.0, bookmark)], OURS);
    let (mut joiner, _) = start(&[], OURS);
    joiner.handle_event(Event::Snapshot { position: Some(position), state }).unwrap();
    for mut copy in [resumed, joiner] {
        assert!(copy.position() > 0);
        replay(&mut copy, &log).unwrap();
        assert!(copy.snapshot() == original.snapshot());
    }
}

/// It was written during [`history`], with positions 7 and 300 to skip.
#[test]
fn a_stored_bookmark_still_says_what_was_skipped() {
    let bookmark = include_bytes!("fixtures/bookmark-format-1-skipping");
    let saved = |skipped| start_skipping(&[(Vec::new(), bookmark.into())], OURS, skipped).0.saved();
    assert!(matches!(saved(&[7]), Saved::Position(OURS, 8..300)));
    assert_eq!(saved(&[7, 300]), saved(&[7]));
    assert_eq!([saved(&[]), saved(&[6, 7])], [Saved::Void; 2]);
}
