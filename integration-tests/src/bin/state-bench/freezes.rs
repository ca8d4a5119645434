//! Notices when a whole core stands still, as on a virtual machine that its host throttles.

use std::{
    ops::Range,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, SystemTime},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const NAP: Duration = Duration::from_millis(2);
/// The scheduler alone does not keep a thread that only sleeps waiting for so long.
const FREEZE: Duration = Duration::from_millis(50);

/// By the calendar's clock, which all processes share.
pub(crate) type Span = Range<SystemTime>;

pub(crate) fn length(span: &Span) -> Duration {
    span.end.duration_since(span.start).unwrap_or_default()
}

/// Has a thread nap on each core, and gives the naps that were far too long.
pub(crate) fn watch() -> rustix::io::Result<Receiver<Span>> {
    let (cores, (report, freezes)) = (sched_getaffinity(None)?, mpsc::channel());
    for core in (0..CpuSet::MAX_CPU).filter(|core| cores.is_set(*core)) {
        let (mut only, report) = (CpuSet::new(), report.clone());
        only.set(core);
        thread::spawn(move || {
            sched_setaffinity(None, &only).expect("the core is one of this process's");
            loop {
                let start = SystemTime::now();
                thread::sleep(NAP);
                let nap = start + NAP..SystemTime::now();
                if length(&nap) > FREEZE && report.send(nap).is_err() {
                    return;
                }
            }
        });
    }
    Ok(freezes)
}

/// How much of `span` lies outside all `freezes`, which are in the order of their starts.
pub(crate) fn outside(span: &Span, freezes: &[Span]) -> Duration {
    let (mut from, mut running) = (span.start, Duration::ZERO);
    for freeze in freezes {
        running += length(&(from..freeze.start.min(span.end)));
        from = from.max(freeze.end);
    }
    running + length(&(from..span.end))
}
