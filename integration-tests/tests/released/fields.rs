//! Every released field with its type, and every variant. A type or variant that was exhaustive
//! is matched as such.

/// Compiles only if `field` has just the type `T`, with no coercion.
fn is<T>(field: impl Exactly<T>) {
    drop(field);
}

trait Exactly<T> {}

impl<T> Exactly<T> for &T {}

fn barrier_error(it: &ordercast::BarrierError) {
    use ordercast::BarrierError;
    match it {
        BarrierError::Unsupported => {}
        BarrierError::Stopped(field_0) => is::<ordercast::Stopped>(field_0),
        _ => {}
    }
}

fn event<T>(it: &ordercast::Event<T>) {
    use ordercast::Event;
    match it {
        Event::Deliver(field_0) => is::<ordercast::Delivery<T>>(field_0),
        Event::View(field_0) => is::<ordercast_protocol::View>(field_0),
        Event::Snapshot { position, state } => {
            is::<Option<u64>>(position);
            is::<bytes::Bytes>(state);
        }
        Event::SnapshotWanted(field_0) => is::<ordercast::SnapshotRequest>(field_0),
        Event::Excluded => {}
        Event::Unconfirmed(field_0) => is::<T>(field_0),
        _ => {}
    }
}

fn execute_error(it: &ordercast::ExecuteError) {
    use ordercast::ExecuteError;
    match it {
        ExecuteError::Refused(field_0) => is::<ordercast::SendError>(field_0),
        ExecuteError::Busy => {}
        ExecuteError::OutcomeUnknown => {}
        _ => {}
    }
}

fn key_error(it: &ordercast::KeyError) {
    use ordercast::KeyError;
    match it {
        KeyError::Read { path, cause } => {
            is::<std::path::PathBuf>(path);
            is::<std::io::Error>(cause);
        }
        KeyError::Create { path, cause } => {
            is::<std::path::PathBuf>(path);
            is::<std::io::Error>(cause);
        }
        KeyError::Malformed(field_0) => is::<usize>(field_0),
        KeyError::Count(field_0) => is::<usize>(field_0),
        _ => {}
    }
}

fn order(it: &ordercast::Order) {
    use ordercast::Order;
    match it {
        Order::Fifo => {}
        Order::Causal => {}
        Order::Sequencer => {}
        Order::Vote => {}
        Order::Consensus => {}
        _ => {}
    }
}

fn peer_status(it: &ordercast::PeerStatus) {
    is::<ordercast_protocol::Name>(&it.name);
    is::<bool>(&it.linked);
    is::<u64>(&it.lag);
    is::<Option<std::time::Duration>>(&it.silent_for);
}

fn recv_error(it: &ordercast::RecvError) {
    use ordercast::RecvError;
    match it {
        RecvError::Undecodable { delivery, cause } => {
            is::<ordercast::Delivery<bytes::Bytes>>(delivery);
            is::<ordercast::CodecError>(cause);
        }
        RecvError::UndecodableUnconfirmed { payload, cause } => {
            is::<bytes::Bytes>(payload);
            is::<ordercast::CodecError>(cause);
        }
        RecvError::Storage(field_0) => is::<ordercast::StoreError>(field_0),
        RecvError::DuplicateName(field_0) => is::<ordercast_protocol::Name>(field_0),
        RecvError::Aborted => {}
        _ => {}
    }
}

fn remote_error(it: &ordercast::RemoteError) {
    use ordercast::RemoteError;
    match it {
        RemoteError::Unreachable { address, cause } => {
            is::<ordercast::Address>(address);
            is::<String>(cause);
        }
        RemoteError::NoSuchMember(field_0) => is::<ordercast_protocol::Name>(field_0),
        RemoteError::Pending(field_0) => is::<Box<ordercast::Status>>(field_0),
        _ => {}
    }
}

fn replica_error(it: &ordercast::ReplicaError) {
    use ordercast::ReplicaError;
    match it {
        ReplicaError::Member(field_0) => is::<std::sync::Arc<ordercast::RecvError>>(field_0),
        ReplicaError::Snapshot(field_0) => is::<ordercast::CodecError>(field_0),
        ReplicaError::Aborted => {}
        _ => {}
    }
}

fn send_error(it: &ordercast::SendError) {
    use ordercast::SendError;
    match it {
        SendError::TooLarge { bytes, limit } => {
            is::<usize>(bytes);
            is::<usize>(limit);
        }
        SendError::Encode(field_0) => is::<ordercast::CodecError>(field_0),
        SendError::Closed => {}
        _ => {}
    }
}

fn start_error(it: &ordercast::StartError) {
    use ordercast::StartError;
    match it {
        StartError::Name { text, cause } => {
            is::<String>(text);
            is::<ordercast_protocol::InvalidName>(cause);
        }
        StartError::Address(field_0) => is::<ordercast::InvalidAddress>(field_0),
        StartError::Settings(field_0) => is::<String>(field_0),
        StartError::Exposed(field_0) => is::<ordercast::Exposed>(field_0),
        StartError::Listen { address, cause } => {
            is::<ordercast::Address>(address);
            is::<std::io::Error>(cause);
        }
        StartError::Storage(field_0) => is::<ordercast::StoreError>(field_0),
        _ => {}
    }
}

fn status(it: &ordercast::Status) {
    is::<ordercast_protocol::Name>(&it.name);
    is::<ordercast_protocol::Name>(&it.group);
    is::<ordercast::Order>(&it.order);
    is::<Option<ordercast_protocol::View>>(&it.view);
    is::<Option<ordercast_protocol::Name>>(&it.leader);
    is::<u64>(&it.delivered);
    is::<usize>(&it.held_back);
    is::<usize>(&it.buffered_messages);
    is::<usize>(&it.buffered_bytes);
    is::<std::time::Duration>(&it.stalled_for);
    is::<Vec<ordercast::Wait>>(&it.waits);
    is::<Vec<ordercast::PeerStatus>>(&it.peers);
    is::<Vec<String>>(&it.warnings);
}

fn store_error(it: &ordercast::StoreError) {
    is::<std::path::PathBuf>(&it.dir);
    is::<ordercast::StoreFault>(&it.fault);
}

fn store_fault(it: &ordercast::StoreFault) {
    use ordercast::StoreFault;
    match it {
        StoreFault::Locked => {}
        StoreFault::Damaged(field_0) => is::<String>(field_0),
        StoreFault::Format(field_0) => is::<u32>(field_0),
        StoreFault::OtherMember(field_0) => is::<ordercast_protocol::Name>(field_0),
        StoreFault::OtherGroup(field_0) => is::<ordercast_protocol::Name>(field_0),
        StoreFault::Empty => {}
        StoreFault::Io(field_0) => is::<std::io::Error>(field_0),
        _ => {}
    }
}

fn wait(it: &ordercast::Wait) {
    is::<ordercast_protocol::Name>(&it.member);
    is::<ordercast_protocol::Reason>(&it.reason);
}

fn gossip_error<E>(it: &ordercast::gossip::Error<E>) {
    use ordercast::gossip::Error;
    match it {
        Error::Refused(field_0) => is::<ordercast_gossip::Refused>(field_0),
        Error::Left => {}
        Error::Storage(field_0) => is::<std::sync::Arc<ordercast::StoreError>>(field_0),
        Error::Change(field_0) => is::<E>(field_0),
        _ => {}
    }
}

fn causal_refused<M>(it: &ordercast_causal::Refused<M>) {
    use ordercast_causal::Refused;
    match it {
        Refused::Full(field_0) => is::<M>(field_0),
        Refused::TooManySenders(field_0) => is::<M>(field_0),
        Refused::Misstamped(field_0) => is::<M>(field_0),
        _ => {}
    }
}

fn causal_stamped<A: Ord, T>(it: &ordercast_causal::Stamped<A, T>) {
    is::<A>(&it.sender);
    is::<ordercast_clock::VectorClock<A>>(&it.clock);
    is::<T>(&it.payload);
}

fn clock_hybrid_error(it: &ordercast_clock::HybridError) {
    use ordercast_clock::HybridError;
    match it {
        HybridError::Drift { ahead, bound } => {
            is::<std::time::Duration>(ahead);
            is::<std::time::Duration>(bound);
        }
        HybridError::Overflow(field_0) => is::<ordercast_clock::Overflow>(field_0),
        _ => {}
    }
}

fn clock_hybrid_time(it: &ordercast_clock::HybridTime) {
    is::<u64>(&it.micros);
    is::<u32>(&it.counter);
}

fn clock_stamp<A, T>(it: &ordercast_clock::Stamp<A, T>) {
    is::<T>(&it.time);
    is::<A>(&it.actor);
}

fn crdt_fold_error(it: &ordercast_crdt::FoldError) {
    use ordercast_crdt::FoldError;
    match it {
        FoldError::SumTooLow { seen } => is::<u128>(seen),
        FoldError::LastIncarnation => {}
        _ => {}
    }
}

fn crdt_retired(it: &ordercast_crdt::Retired) {
    is::<u64>(&it.through);
    is::<u64>(&it.sum);
}

fn gossip_config(it: &ordercast_gossip::Config) {
    is::<ordercast_gossip::Direction>(&it.direction);
    is::<ordercast_gossip::Strategy>(&it.strategy);
    is::<ordercast_gossip::Stop>(&it.stop);
    is::<bool>(&it.feedback);
    is::<u32>(&it.max_transmissions);
    is::<usize>(&it.fanout);
    is::<std::time::Duration>(&it.period);
    is::<std::time::Duration>(&it.repair_period);
    is::<usize>(&it.packet_bytes);
    is::<usize>(&it.packet_overhead);
    is::<usize>(&it.bytes_per_second);
    is::<usize>(&it.max_message_bytes);
    is::<usize>(&it.backlog);
    is::<usize>(&it.backlog_bytes);
    is::<std::time::Duration>(&it.retention);
    is::<usize>(&it.retention_bytes);
    is::<std::time::Duration>(&it.publisher_memory);
    is::<std::time::Duration>(&it.probe_period);
    is::<usize>(&it.indirect_probes);
    is::<u32>(&it.suspicion_periods);
    is::<std::time::Duration>(&it.forget_after);
    is::<usize>(&it.max_members);
}

fn gossip_direction(it: &ordercast_gossip::Direction) {
    use ordercast_gossip::Direction;
    match it {
        Direction::Push => {}
        Direction::Pull => {}
        Direction::PushPull => {}
    }
}

fn gossip_event<A>(it: &ordercast_gossip::Event<A>) {
    use ordercast_gossip::Event;
    match it {
        Event::Message { from, data } => {
            is::<ordercast_protocol::Name>(from);
            is::<bytes::Bytes>(data);
        }
        Event::Gap { from, count } => {
            is::<ordercast_protocol::Name>(from);
            is::<u64>(count);
        }
        Event::Member(field_0) => is::<ordercast_gossip::Member<A>>(field_0),
        Event::NameClash(field_0) => is::<A>(field_0),
        Event::Unsendable(field_0) => is::<std::sync::Arc<str>>(field_0),
        _ => {}
    }
}

fn gossip_health(it: &ordercast_gossip::Health) {
    use ordercast_gossip::Health;
    match it {
        Health::Alive => {}
        Health::Suspect => {}
        Health::Dead => {}
        Health::Left => {}
    }
}

fn gossip_member<A>(it: &ordercast_gossip::Member<A>) {
    is::<ordercast_protocol::Name>(&it.name);
    is::<A>(&it.address);
    is::<ordercast_gossip::Health>(&it.health);
    is::<bytes::Bytes>(&it.metadata);
}

fn gossip_packet(it: &ordercast_gossip::Packet) {
    is::<bytes::Bytes>(&it.0);
}

fn gossip_refused(it: &ordercast_gossip::Refused) {
    use ordercast_gossip::Refused;
    match it {
        Refused::Full => {}
        Refused::TooLarge { size, limit } => {
            is::<usize>(size);
            is::<usize>(limit);
        }
        _ => {}
    }
}

fn gossip_stats(it: &ordercast_gossip::Stats) {
    is::<u64>(&it.packets_sent);
    is::<u64>(&it.bytes_sent);
    is::<u64>(&it.rumors_sent);
    is::<u64>(&it.repairs_sent);
    is::<u64>(&it.shed);
    is::<usize>(&it.backlog);
    is::<usize>(&it.retained_bytes);
    is::<usize>(&it.publishers);
    is::<usize>(&it.keys);
    is::<u32>(&it.self_doubt);
}

fn gossip_stop(it: &ordercast_gossip::Stop) {
    use ordercast_gossip::Stop;
    match it {
        Stop::Counter(field_0) => is::<u32>(field_0),
        Stop::Coin(field_0) => is::<u32>(field_0),
        _ => {}
    }
}

fn gossip_strategy(it: &ordercast_gossip::Strategy) {
    use ordercast_gossip::Strategy;
    match it {
        Strategy::Rumors => {}
        Strategy::AntiEntropy => {}
        Strategy::Both => {}
        _ => {}
    }
}

fn gossip_update_error<E>(it: &ordercast_gossip::UpdateError<E>) {
    use ordercast_gossip::UpdateError;
    match it {
        UpdateError::Refused(field_0) => is::<ordercast_gossip::Refused>(field_0),
        UpdateError::Change(field_0) => is::<E>(field_0),
    }
}

fn protocol_delivery<T, S>(it: &ordercast_protocol::Delivery<T, S>) {
    is::<S>(&it.sender);
    is::<u64>(&it.seq);
    is::<Option<u64>>(&it.position);
    is::<bool>(&it.own);
    is::<T>(&it.payload);
}

fn protocol_event<T, S>(it: &ordercast_protocol::Event<T, S>) {
    use ordercast_protocol::Event;
    match it {
        Event::Deliver(field_0) => is::<ordercast_protocol::Delivery<T, S>>(field_0),
        Event::Early(field_0) => is::<ordercast_protocol::Delivery<T, S>>(field_0),
        Event::View(field_0) => is::<ordercast_protocol::View>(field_0),
        Event::Snapshot { position, state } => {
            is::<Option<u64>>(position);
            is::<bytes::Bytes>(state);
        }
        Event::SnapshotWanted(field_0) => is::<ordercast_protocol::SnapshotId>(field_0),
        Event::Barrier => {}
        Event::Excluded => {}
        Event::Unconfirmed(field_0) => is::<T>(field_0),
        Event::Left => {}
        _ => {}
    }
}

fn protocol_group_id(it: &ordercast_protocol::GroupId) {
    is::<u64>(&it.0);
}

fn protocol_incarnation(it: &ordercast_protocol::Incarnation) {
    is::<u64>(&it.0);
}

fn protocol_invalid_name(it: &ordercast_protocol::InvalidName) {
    use ordercast_protocol::InvalidName;
    match it {
        InvalidName::Length(field_0) => is::<usize>(field_0),
        InvalidName::Character(field_0) => is::<char>(field_0),
        _ => {}
    }
}

fn protocol_member(it: &ordercast_protocol::Member) {
    is::<ordercast_protocol::Name>(&it.name);
    is::<ordercast_protocol::Incarnation>(&it.incarnation);
    is::<std::sync::Arc<str>>(&it.address);
}

fn protocol_member_id(it: &ordercast_protocol::MemberId) {
    is::<u16>(&it.0);
}

fn protocol_peer_status<P>(it: &ordercast_protocol::PeerStatus<P>) {
    is::<P>(&it.member);
    is::<u64>(&it.lag);
    is::<Option<ordercast_protocol::Time>>(&it.last_heard);
}

fn protocol_reason(it: &ordercast_protocol::Reason) {
    use ordercast_protocol::Reason;
    match it {
        Reason::Gap => {}
        Reason::Cause => {}
        Reason::Order => {}
        Reason::Vote => {}
        Reason::Acknowledgement => {}
        Reason::Application => {}
        Reason::Majority => {}
        Reason::Founder => {}
        Reason::Admission => {}
        Reason::ViewChange => {}
        Reason::Storage => {}
        _ => {}
    }
}

fn protocol_run(it: &ordercast_protocol::Run) {
    is::<ordercast_protocol::Name>(&it.name);
    is::<ordercast_protocol::RunId>(&it.id);
}

fn protocol_run_id(it: &ordercast_protocol::RunId) {
    is::<u64>(&it.0);
}

fn protocol_send_error<T>(it: &ordercast_protocol::SendError<T>) {
    use ordercast_protocol::SendError;
    match it {
        SendError::Full(field_0) => is::<T>(field_0),
        SendError::TooLarge { payload, limit } => {
            is::<T>(payload);
            is::<usize>(limit);
        }
        SendError::Closed(field_0) => is::<T>(field_0),
        _ => {}
    }
}

fn protocol_snapshot_id(it: &ordercast_protocol::SnapshotId) {
    is::<u64>(&it.0);
}

fn protocol_start(it: &ordercast_protocol::Start) {
    use ordercast_protocol::Start;
    match it {
        Start::Found(field_0) => is::<Vec<ordercast_protocol::Name>>(field_0),
        Start::Join => {}
    }
}

fn protocol_status<P>(it: &ordercast_protocol::Status<P>) {
    is::<usize>(&it.held_back);
    is::<usize>(&it.buffered_messages);
    is::<usize>(&it.buffered_bytes);
    is::<Option<P>>(&it.leader);
    is::<Vec<ordercast_protocol::Wait<P>>>(&it.waits);
    is::<Vec<ordercast_protocol::PeerStatus<P>>>(&it.peers);
}

fn protocol_transmit<P, M>(it: &ordercast_protocol::Transmit<P, M>) {
    is::<P>(&it.to);
    is::<M>(&it.message);
}

fn protocol_view(it: &ordercast_protocol::View) {
    is::<u64>(&it.id);
    is::<Vec<ordercast_protocol::Member>>(&it.members);
}

fn protocol_wait<P>(it: &ordercast_protocol::Wait<P>) {
    is::<P>(&it.member);
    is::<ordercast_protocol::Reason>(&it.reason);
}

fn protocol_founding_charter(it: &ordercast_protocol::founding::Charter) {
    is::<ordercast_protocol::GroupId>(&it.group);
    is::<Vec<ordercast_protocol::Member>>(&it.members);
}

fn protocol_founding_hello(it: &ordercast_protocol::founding::Hello) {
    is::<ordercast_protocol::Member>(&it.member);
    is::<u64>(&it.ticket);
}

fn sim_disagreement(it: &ordercast_sim::Disagreement) {
    is::<(usize, usize)>(&it.logs);
    is::<usize>(&it.position);
}

fn sim_mark(it: &ordercast_sim::Mark) {
    use ordercast_sim::Mark;
    match it {
        Mark::Send => {}
        Mark::Early => {}
        Mark::Deliver => {}
        Mark::View => {}
        Mark::Crash => {}
        _ => {}
    }
}

fn sim_packet<M>(it: &ordercast_sim::Packet<M>) {
    is::<M>(&it.message);
}

fn sim_tally(it: &ordercast_sim::Tally) {
    is::<u64>(&it.sent);
    is::<u64>(&it.lost);
    is::<Option<ordercast_protocol::InvalidMessage>>(&it.invalid);
    is::<u64>(&it.fingerprint);
}

fn sim_violation(it: &ordercast_sim::Violation) {
    use ordercast_sim::Violation;
    match it {
        Violation::Invented { member, message } => {
            is::<ordercast_protocol::MemberId>(member);
            is::<ordercast_sim::Probe>(message);
        }
        Violation::Repeated { member, message } => {
            is::<ordercast_protocol::MemberId>(member);
            is::<ordercast_sim::Probe>(message);
        }
        Violation::SenderOrder { member, message } => {
            is::<ordercast_protocol::MemberId>(member);
            is::<ordercast_sim::Probe>(message);
        }
        Violation::CausalOrder { member, message, cause } => {
            is::<ordercast_protocol::MemberId>(member);
            is::<ordercast_sim::Probe>(message);
            is::<ordercast_sim::Probe>(cause);
        }
        Violation::Position { member, message, position } => {
            is::<ordercast_protocol::MemberId>(member);
            is::<ordercast_sim::Probe>(message);
            is::<u64>(position);
        }
        Violation::Disagreement(field_0) => is::<ordercast_sim::Disagreement>(field_0),
        Violation::Undelivered { member, message } => {
            is::<ordercast_protocol::MemberId>(member);
            is::<ordercast_sim::Probe>(message);
        }
        _ => {}
    }
}

fn sim_with_disk<L: ordercast_protocol::Durable, S>(it: &ordercast_sim::WithDisk<L, S>) {
    is::<L>(&it.layer);
}

fn sim_group_action(it: &ordercast_sim::group::Action) {
    use ordercast_sim::group::Action;
    match it {
        Action::Send { from, count, size } => {
            is::<ordercast_sim::group::Target>(from);
            is::<usize>(count);
            is::<usize>(size);
        }
        Action::Barrier(field_0) => is::<ordercast_sim::group::Target>(field_0),
        Action::Weather { loss, duplication, delay } => {
            is::<u8>(loss);
            is::<u8>(duplication);
            is::<std::time::Duration>(delay);
        }
        Action::Cut(field_0, field_1) => {
            is::<ordercast_sim::group::Target>(field_0);
            is::<ordercast_sim::group::Target>(field_1);
        }
        Action::Isolate { member, with } => {
            is::<ordercast_sim::group::Target>(member);
            is::<u32>(with);
        }
        Action::Heal => {}
        Action::Pause(field_0) => is::<ordercast_sim::group::Target>(field_0),
        Action::Stall(field_0) => is::<ordercast_sim::group::Target>(field_0),
        Action::Resume => {}
        Action::Crash { member, noticed } => {
            is::<ordercast_sim::group::Target>(member);
            is::<bool>(noticed);
        }
        Action::PowerCut => {}
        Action::Start { member, wiped } => {
            is::<ordercast_sim::group::Target>(member);
            is::<bool>(wiped);
        }
        Action::StartAll => {}
        Action::Leave(field_0) => is::<ordercast_sim::group::Target>(field_0),
        Action::Remove { by, member } => {
            is::<ordercast_sim::group::Target>(by);
            is::<ordercast_sim::group::Target>(member);
        }
        Action::FalseAlarm(field_0, field_1) => {
            is::<ordercast_sim::group::Target>(field_0);
            is::<ordercast_sim::group::Target>(field_1);
        }
        _ => {}
    }
}

fn sim_group_boot<G>(it: &ordercast_sim::group::Boot<G>) {
    is::<ordercast_protocol::Member>(&it.me);
    is::<ordercast_protocol::Start>(&it.start);
    is::<u64>(&it.seed);
    is::<ordercast_protocol::Time>(&it.now);
    is::<Option<G>>(&it.previous);
}

fn sim_group_failure(it: &ordercast_sim::group::Failure) {
    is::<u64>(&it.seed);
    is::<ordercast_sim::group::Fault>(&it.fault);
    is::<String>(&it.transcript);
    is::<Option<Box<ordercast_sim::Trace>>>(&it.trace);
}

fn sim_group_fault(it: &ordercast_sim::group::Fault) {
    use ordercast_sim::group::Fault;
    match it {
        Fault::Invented { process } => is::<String>(process),
        Fault::Repeated { process, message } => {
            is::<String>(process);
            is::<usize>(message);
        }
        Fault::SenderOrder { process, message } => {
            is::<String>(process);
            is::<usize>(message);
        }
        Fault::CausalOrder { process, message, cause } => {
            is::<String>(process);
            is::<usize>(message);
            is::<usize>(cause);
        }
        Fault::Position { process, position, expected } => {
            is::<String>(process);
            is::<Option<u64>>(position);
            is::<usize>(expected);
        }
        Fault::Disagreement { processes, position } => {
            is::<(String, String)>(processes);
            is::<usize>(position);
        }
        Fault::View { process, view } => {
            is::<String>(process);
            is::<u64>(view);
        }
        Fault::SameView { process, other, view } => {
            is::<String>(process);
            is::<String>(other);
            is::<u64>(view);
        }
        Fault::Return { process, message } => {
            is::<String>(process);
            is::<usize>(message);
        }
        Fault::Barrier { process } => is::<String>(process),
        Fault::FinalState { process, message } => {
            is::<String>(process);
            is::<usize>(message);
        }
        Fault::NoProgress(field_0) => is::<String>(field_0),
        Fault::Refused(field_0) => is::<ordercast_protocol::InvalidMessage>(field_0),
        Fault::Fixed(field_0) => is::<ordercast_sim::Violation>(field_0),
        Fault::Panic(field_0) => is::<String>(field_0),
        _ => {}
    }
}

fn sim_group_outcome(it: &ordercast_sim::group::Outcome) {
    is::<bool>(&it.stranded);
    is::<usize>(&it.deliveries);
    is::<u64>(&it.views);
    is::<usize>(&it.snapshots);
    is::<usize>(&it.exclusions);
    is::<usize>(&it.unconfirmed);
    is::<usize>(&it.barriers);
    is::<usize>(&it.crashes);
    is::<u64>(&it.fingerprint);
    is::<Option<ordercast_sim::Trace>>(&it.trace);
}

fn sim_group_target(it: &ordercast_sim::group::Target) {
    use ordercast_sim::group::Target;
    match it {
        Target::Member(field_0) => is::<usize>(field_0),
        Target::Leader => {}
        _ => {}
    }
}

fn total_consensus_invalid_config(it: &ordercast_total::consensus::InvalidConfig) {
    use ordercast_total::consensus::InvalidConfig;
    match it {
        InvalidConfig::Timeouts => {}
        InvalidConfig::Buffer => {}
        InvalidConfig::Piece => {}
        _ => {}
    }
}

fn total_consensus_invalid_stored(it: &ordercast_total::consensus::InvalidStored) {
    use ordercast_total::consensus::InvalidStored;
    match it {
        InvalidStored::Format(field_0) => is::<u8>(field_0),
        InvalidStored::Damaged(field_0) => is::<&'static str>(field_0),
        _ => {}
    }
}

fn total_consensus_request(it: &ordercast_total::consensus::Request) {
    use ordercast_total::consensus::Request;
    match it {
        Request::Write(field_0) => is::<ordercast_total::consensus::Write>(field_0),
        Request::Read { indices, bytes } => {
            is::<std::ops::RangeInclusive<u64>>(indices);
            is::<usize>(bytes);
        }
    }
}

fn total_consensus_response(it: &ordercast_total::consensus::Response) {
    use ordercast_total::consensus::Response;
    match it {
        Response::Written => {}
        Response::Entries(field_0) => is::<Vec<bytes::Bytes>>(field_0),
    }
}

fn total_consensus_write(it: &ordercast_total::consensus::Write) {
    is::<bytes::Bytes>(&it.state);
    is::<Option<(u64, bytes::Bytes)>>(&it.snapshot);
    is::<u64>(&it.keep);
    is::<Vec<bytes::Bytes>>(&it.entries);
}
