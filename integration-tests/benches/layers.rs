//! What one delivery costs in each ordered layer and stack, with the causal layer beside `tcb`.
//!
//! Every time printed is the work of the whole group, divided by the deliveries at all members.

use std::{hint::black_box, sync::Arc, time::Duration};

use bytes::Bytes;
use criterion::{Criterion, SamplingMode, criterion_main};
use crossbeam_channel::Receiver;
use ordercast_integration_tests::workload::{
    self, Conditions, Fanout, Member, Timed, Visitor, Workload,
};
use ordercast_protocol::Time;
use tcb::{
    configuration::middleware_configuration::{Batching, Configuration},
    vv::middleware::version_vector::VV,
    vv::structs::messages::{Message, MiddlewareClient},
};

struct Benches(Criterion);

impl Benches {
    /// Builds the group only if the benchmark is selected, and keeps it running across samples.
    fn measure<M: Member>(
        &mut self,
        (group, name): (&str, String),
        members: impl Fn() -> Vec<M>,
        conditions: Conditions,
        timed: Timed,
    ) {
        let mut workload = None;
        let mut group = self.0.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |b| {
            let workload = workload.get_or_insert_with(|| Workload::new(members(), conditions));
            b.iter_custom(|deliveries| workload.run(deliveries, timed));
        });
    }

    /// `tcb` has no transport here and needs FIFO links, so only the receiving half is compared.
    fn beside_tcb<M: Member>(&mut self, name: &str, group: impl Fn(usize) -> Vec<M>) {
        for (case, conditions) in
            [("in order", Conditions::InOrder), ("skewed", Conditions::Skewed)]
        {
            let id = ("beside tcb", format!("{name}/{case}"));
            self.measure(id, || group(16), conditions, Timed::Receiving);
        }
    }
}

impl Visitor for Benches {
    fn visit<M: Member>(&mut self, name: &str, group: impl Fn(usize) -> Vec<M>) {
        let sizes = [3, 16, 64].into_iter().flat_map(|size| {
            [("in order", size, Conditions::InOrder), ("reordered", size, Conditions::Reordered)]
                .map(|(case, size, conditions)| (format!("{case}/{size}"), size, conditions))
        });
        let lengths = [160, 1600].into_iter().flat_map(|length| {
            [("backlog", Conditions::Backlog(length)), ("held back", Conditions::Gap(length))]
                .map(|(case, conditions)| (format!("{case}/{length}"), 3, conditions))
        });
        for (case, size, conditions) in sizes.chain(lengths) {
            self.measure((name, case), || group(size), conditions, Timed::Everything);
        }
    }
}

/// `tcb`'s version-vector middleware, without its threads and sockets.
struct Tcb {
    middleware: VV,
    events: Receiver<MiddlewareClient>,
    fanout: Fanout<Message>,
}

impl Tcb {
    fn group(size: usize, track_causal_stability: bool) -> Vec<Self> {
        // The rest configures the threads and sockets.
        let configuration = Arc::new(Configuration {
            track_causal_stability,
            thread_stack_size: 0,
            middleware_thread_stack_size: 0,
            stream_sender_timeout: 0,
            batching: Batching { size: 0, message_number: 0, lower_timeout: 0, upper_timeout: 0 },
        });
        let member = |me| {
            let (client, events) = crossbeam_channel::unbounded();
            let middleware = VV::new(size, me, client, configuration.clone());
            Self { middleware, events, fanout: Fanout::new(me, size) }
        };
        (0..size).map(member).collect()
    }
}

impl Member for Tcb {
    type Packet = Message;

    fn send(&mut self, payload: &Bytes) {
        let (me, mut clock) = (self.middleware.peer_index, self.middleware.V.clone());
        clock[me] += 1;
        let message = Message::new(clock[me], payload.to_vec(), clock);
        self.middleware.dequeue(message.clone());
        self.fanout.queue.push(message);
    }

    fn transmit(&mut self, _: Time, wire: impl FnMut(usize, Message)) {
        self.fanout.transmit(wire);
    }

    fn receive(&mut self, _: Time, from: usize, message: Message) {
        self.middleware.receive(from, message);
    }

    fn read(&mut self) -> u64 {
        let events = self.events.try_iter().map(black_box);
        events.filter(|event| matches!(event, MiddlewareClient::DELIVER { .. })).count() as u64
    }
}

fn benches() {
    let quick = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(500))
        .sample_size(10)
        .nresamples(2000);
    let mut benches = Benches(quick.configure_from_args());
    workload::each_stack(&mut benches);
    benches.beside_tcb("causal", workload::causal);
    benches.beside_tcb("hold-back", workload::hold_back);
    benches.beside_tcb("tcb", |size| Tcb::group(size, false));
    benches.beside_tcb("tcb with stability", |size| Tcb::group(size, true));
}

criterion_main!(benches);
