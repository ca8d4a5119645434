//! Consensus: its messages, and its stored state, snapshot and entries, falsified before a restart.
#![no_main]

use bytes::Bytes;
use ordercast_fuzz::{Input, Network, Subject, drain, member, name, operate, read_events};
use ordercast_protocol::{Durable, GroupId, Member, Start, Storage, Time};
use ordercast_total::consensus::{Config, Consensus, MemoryStorage, Request, Write};

struct Process {
    me: Member,
    start: Start,
    config: Config,
    layer: Consensus,
    disk: MemoryStorage,
    /// What made the disk what it is.
    writes: Vec<Write>,
    reading: bool,
}

impl Process {
    fn new(me: Member, start: Start, config: Config, durable: bool) -> Self {
        let (who, how, limits, now) = (me.clone(), start.clone(), config.clone(), Time::ZERO);
        let layer = match durable {
            true => Consensus::durable(who, how, limits, 0, now, Default::default()),
            false => Consensus::new(who, how, limits, 0, now),
        };
        Self { me, start, config, layer, disk: Default::default(), writes: vec![], reading: true }
    }

    /// Starts again from `writes`, unless they are refused as damaged.
    fn restart(&mut self, now: Time, writes: Vec<Write>) {
        let mut disk = MemoryStorage::default();
        writes.iter().for_each(|write| drop(disk.serve(Request::Write(write.clone()))));
        let Ok(stored) = disk.load() else { return };
        let (me, start, config) = (self.me.clone(), self.start.clone(), self.config.clone());
        self.layer = Consensus::durable(me, start, config, writes.len() as u64, now, stored);
        (self.disk, self.writes) = (disk, writes);
    }

    fn damaged_writes(&self, input: &mut Input) -> Vec<Write> {
        let mut writes = self.writes.clone();
        let Some((last, earlier)) = writes.split_last_mut() else { return writes };
        let mut records: Vec<&mut Bytes> = vec![&mut last.state];
        for write in earlier {
            records.extend(write.snapshot.as_mut().map(|(_, snapshot)| snapshot));
            records.extend(&mut write.entries);
        }
        let record = records.swap_remove(input.below(records.len()));
        let mut bytes = record.to_vec();
        input.falsify(&mut bytes);
        *record = bytes.into();
        writes
    }
}

impl Subject for Process {
    type Layer = Consensus;

    fn layer(&mut self) -> &mut Consensus {
        &mut self.layer
    }

    fn act(&mut self, now: Time, input: &mut Input) {
        match input.below(16) {
            0 => self.restart(now, self.writes.clone()),
            1 | 2 => self.restart(now, self.damaged_writes(input)),
            3 => {
                let recovery =
                    self.disk.load().ok().and_then(|it| it.recover(&self.me, GroupId(1)));
                self.restart(now, self.writes.iter().cloned().chain(recovery).collect());
            }
            4 => self.reading = !self.reading,
            _ => operate(&mut self.layer, now, input),
        }
    }

    fn tend(&mut self, now: Time) {
        drain(|| {
            let request = self.layer.poll_storage()?;
            if let Request::Write(write) = &request {
                self.writes.push(write.clone());
            }
            self.layer.handle_storage(now, self.disk.serve(request));
            Some(())
        });
        if self.reading {
            read_events(&mut self.layer);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let config = Config::default().piece_bytes(input.pick(&[1024, 16])).unwrap();
    let config = config.retain_bytes(input.pick(&[1 << 20, 100]));
    let config = config.cache_bytes(input.pick(&[1 << 20, 0]));
    let (founders, durable) = (input.pick(&[3, 2, 1]), input.below(4) > 0);
    let process = |index| {
        let founding = (index < founders).then(|| Start::Found((0..founders).map(name).collect()));
        let start = founding.unwrap_or(Start::Join);
        (name(index), Process::new(member(index, 0), start, config.clone(), durable))
    };
    let mut network = Network::new((0..=founders).map(process));
    if input.below(4) > 0 {
        network.flow(&[0, 0]);
    }
    network.play(input);
});
