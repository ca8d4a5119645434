//! Groups that share a path of a given rate and delay, on a clock that the test moves.

use std::time::Duration;

use super::*;

const BULK: usize = 32 * 1024;
const STEP: Duration = Duration::from_micros(100);

/// What has been written and has not arrived: each frame's channel and size, or a mark.
struct Path {
    bytes_per_second: u64,
    one_way: Duration,
    now: Instant,
    free_at: Instant,
    frames: VecDeque<(Instant, u8, usize)>,
    echoes: VecDeque<(Instant, u64)>,
}

impl Outlet for Path {
    fn queued_bytes(&self) -> usize {
        0
    }

    fn put(&mut self, write: impl FnOnce(&mut WriteBuffer) -> io::Result<()>) -> io::Result<usize> {
        let mut buffer = WriteBuffer::default();
        write(&mut buffer)?;
        let frame = buffer.own();
        let span = Duration::from_secs_f64(frame.len() as f64 / self.bytes_per_second as f64);
        self.free_at = self.free_at.max(self.now) + span;
        self.frames.push_back((self.free_at + self.one_way, frame[0], frame.len()));
        Ok(frame.len())
    }
}

#[derive(Debug)]
struct Outcome {
    /// By channel.
    arrived: Vec<usize>,
    /// Of the quiet group's messages, once the window has settled.
    longest_delay: Duration,
}

fn send(lanes: &mut Lanes, path: &mut Path, channel: u8, bytes: usize) -> Result<(), Dropped> {
    lanes.send(ChannelId(channel.into()), path, |_, to| {
        to.own().extend(std::iter::repeat_n(channel, bytes));
        Ok(())
    })
}

/// Channel 0 sends a small message whenever its last has arrived. The others keep their queues full.
fn share(busy: u8, bytes_per_second: u64, one_way: Duration, lasting: Duration) -> Outcome {
    share_after(one_way, busy, (bytes_per_second, one_way), lasting)
}

/// The link is first timed on a route of the `former` length.
fn share_after(
    former: Duration,
    busy: u8,
    (bytes_per_second, one_way): (u64, Duration),
    lasting: Duration,
) -> Outcome {
    let (start, (frames, echoes)) = (Instant::now(), Default::default());
    let mut path = Path { bytes_per_second, one_way, now: start, free_at: start, frames, echoes };
    let mut lanes = Lanes::new(true);
    let first_mark = lanes.release(start, &mut path);
    path.echoes.extend(first_mark.map(|mark| (start + 2 * former, mark)));
    (0..=busy).for_each(|it| assert!(lanes.open(ChannelId(it.into()), ChannelId(it.into()))));
    let mut outcome = Outcome { arrived: vec![0; usize::from(busy) + 1], longest_delay: STEP };
    let mut quiet_since = None;
    while path.now < start + lasting {
        path.now += STEP;
        let now = path.now;
        while let Some((_, channel, bytes)) = path.frames.pop_front_if(|it| it.0 <= now) {
            outcome.arrived[usize::from(channel)] += bytes;
            let since = quiet_since.take_if(|_| channel == 0).filter(|_| now > start + lasting / 2);
            outcome.longest_delay = outcome.longest_delay.max(now - since.unwrap_or(now));
        }
        while let Some((_, mark)) = path.echoes.pop_front_if(|it| it.0 <= now) {
            assert!(lanes.handle_echo(now, mark));
        }
        for channel in 1..=busy {
            while lanes.open[&ChannelId(channel.into())].queued_bytes < 8 * BULK {
                send(&mut lanes, &mut path, channel, BULK).unwrap();
            }
        }
        if quiet_since.is_none() {
            quiet_since = Some(now);
            send(&mut lanes, &mut path, 0, 10).unwrap();
        }
        let mark = lanes.release(now, &mut path);
        path.echoes.extend(mark.map(|mark| (path.free_at.max(now) + 2 * one_way, mark)));
    }
    // A message that has yet to arrive counts too.
    outcome.longest_delay = outcome.longest_delay.max(path.now - quiet_since.unwrap_or(path.now));
    outcome
}

#[test]
fn on_a_slow_path_a_quiet_group_passes_twenty_busy_ones_which_share_the_rest() {
    let outcome = share(20, 300_000, Duration::from_millis(1), Duration::from_secs(30));
    assert!(outcome.longest_delay < Duration::from_millis(450), "{outcome:?}");
    let busy = &outcome.arrived[1..];
    assert!(busy.iter().sum::<usize>() > 8_500_000, "{outcome:?}");
    // The first had the window to itself at the start.
    assert!(busy[1..].iter().max().unwrap() - busy.iter().min().unwrap() <= BULK, "{outcome:?}");
}

#[test]
fn the_window_grows_to_fill_a_long_path_and_no_further() {
    let outcome = share(2, 50_000_000, Duration::from_millis(35), Duration::from_secs(6));
    assert!(outcome.arrived.iter().sum::<usize>() > 225_000_000, "{outcome:?}");
    assert!(outcome.longest_delay < Duration::from_millis(35 + 90), "{outcome:?}");
}

#[test]
fn the_window_grows_again_after_the_route_has_become_longer() {
    let (former, path) = (Duration::from_millis(10), (50_000_000, Duration::from_millis(20)));
    let outcome = share_after(former, 2, path, Duration::from_secs(14));
    assert!(outcome.arrived.iter().sum::<usize>() > 150_000_000, "{outcome:?}");
}

#[test]
fn a_group_whose_queue_is_full_takes_no_room_from_another() {
    let (now, (frames, echoes)) = (Instant::now(), Default::default());
    let mut path = Path { bytes_per_second: 1, one_way: STEP, now, free_at: now, frames, echoes };
    let mut lanes = Lanes::new(true);
    (0..2).for_each(|it| assert!(lanes.open(ChannelId(it), ChannelId(it))));
    let taken = (0..1_000).take_while(|_| send(&mut lanes, &mut path, 1, BULK).is_ok()).count();
    assert_eq!(taken, limits::QUEUE_BYTES / BULK + 2);
    assert!(send(&mut lanes, &mut path, 0, BULK).is_ok());
    assert!(!lanes.handle_echo(now, 7), "no such mark was written");
}
