//! Consensus: its messages, and its stored state, snapshot and entries, falsified before a restart.
#![no_main]

use bytes::Bytes;
use ordercast_consensus::{Config, Consensus, MemoryStorage, Request, Write};
use ordercast_fuzz::{Input, Network, Subject, drain, member, name, operate, policy, read_events};
use ordercast_protocol::{
    Durable, Group, GroupId, Level, Member, Protocol, Start, Storage, Time, Versioned,
    standing::Standing,
};

struct Process {
    me: Member,
    start: Start,
    config: Config,
    layer: Consensus,
    disk: MemoryStorage,
    /// What made the disk what it is.
    writes: Vec<Write>,
    reading: bool,
    is_on_wire_1: bool,
}

impl Process {
    fn new(me: Member, start: Start, config: Config, durable: bool) -> Self {
        let (who, how, limits, now) = (me.clone(), start.clone(), config.clone(), Time::ZERO);
        let layer = match durable {
            true => Consensus::durable(who, how, limits, 0, now, Default::default()),
            false => Consensus::new(who, how, limits, 0, now),
        };
        let (disk, writes) = Default::default();
        Self { me, start, config, layer, disk, writes, reading: true, is_on_wire_1: false }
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

    /// Starts again as a new incarnation that has nothing.
    fn restart_in_memory(&mut self, now: Time) {
        self.me.incarnation.0 += 4;
        let (me, start, config) = (self.me.clone(), self.start.clone(), self.config.clone());
        self.layer = Consensus::new(me, start, config, self.me.incarnation.0, now);
        (self.disk, self.writes) = Default::default();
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
        match input.below(20) {
            0 => self.restart(now, self.writes.clone()),
            1 | 2 => self.restart(now, self.damaged_writes(input)),
            3 => {
                let recovery = self.disk.load().ok().and_then(|stored| {
                    let group = stored.group().unwrap_or(GroupId(1)).recovered(input.number());
                    stored.recover(&self.me, group)
                });
                self.restart(now, self.writes.iter().cloned().chain(recovery).collect());
            }
            4 => self.reading = !self.reading,
            5 => self.is_on_wire_1 = !self.is_on_wire_1,
            // An old copy of its disk.
            6 => self.restart(now, self.writes[..input.below(self.writes.len())].to_vec()),
            7 => self.restart_in_memory(now),
            _ => operate(&mut self.layer, now, input),
        }
    }

    fn encode(&self, message: <Consensus as Protocol>::Message) -> Option<Vec<u8>> {
        let message = if self.is_on_wire_1 { message.for_wire_1()? } else { message };
        Some(postcard::to_allocvec(&message).unwrap())
    }

    fn standing(&self) -> Option<Standing> {
        self.layer.standing()
    }

    fn handle_standing(&mut self, now: Time, theirs: Standing) {
        self.layer.handle_standing(now, theirs);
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
    let config = config.highest_level(input.pick(&[Level::SECOND, Level::FIRST]));
    let (founders, durable) = (input.pick(&[3, 2, 1]), input.below(4) > 0);
    let process = |index| {
        let founding = (index < founders).then(|| Start::Found((0..founders).map(name).collect()));
        let start = founding.unwrap_or(Start::Join);
        let config = config.clone().founding(policy(&mut input));
        let config = config.observer(index == founders && input.flag());
        (name(index), Process::new(member(index, 0), start, config, durable))
    };
    let mut network = Network::new((0..=founders).map(process));
    if input.below(4) > 0 {
        network.flow(&[0, 1250, 0, 0]);
    }
    network.play(input);
});
