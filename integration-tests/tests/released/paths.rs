//! Every released path.

mod in_ordercast {
    use ordercast::{
        Address, BarrierError, Bytes, CodecError, Config, Delivery, Event, ExecuteError, Exposed,
        InvalidAddress, InvalidName, KeyError, Keyring, Member, Name, Order, PeerStatus, Reason,
        Receipt, Receiver, Recovery, RecvError, Remote, RemoteError, Replica, ReplicaError, Run,
        SendError, Sender, SnapshotRequest, StartError, StateMachine, Status, Stopped, StoreError,
        StoreFault, Unconfirmed, UnknownOrder, View, Wait, gossip,
    };
}

mod in_node_gossip {
    use ordercast::gossip::{
        Config, Direction, Error, Event, Events, Health, Member, NoState, Node, State, Stats, Stop,
        Strategy, Tuning, crdt, sizing,
    };
}

mod in_ordercast_causal {
    use ordercast_causal::{
        Causal, Caused, Chunk, Config, HoldBack, Packed, Packet, Refused, Reliable, Stamped, clock,
        protocol,
    };
}

mod in_ordercast_clock {
    use ordercast_clock::{
        HybridClock, HybridError, HybridTime, LamportClock, Overflow, Spans, Stamp, VectorClock,
    };
}

mod in_ordercast_crdt {
    use ordercast_crdt::{
        Crdt, FoldError, GCounter, GSet, HybridTime, LwwRegister, Map, MvRegister, OrSet, Overflow,
        PnCounter, Removable, Retired, SharedWriter, Writer,
    };
}

mod in_ordercast_gossip {
    use ordercast_gossip::{
        Address, Config, Direction, Event, Gossip, Health, InvalidConfig, MAX_METADATA_BYTES,
        Member, NoState, Packet, Refused, State, Stats, Stop, Strategy, UpdateError, WIRE_VERSION,
        crdt, protocol, sizing,
    };
}

mod in_ordercast_gossip_sizing {
    use ordercast_gossip::sizing::{
        bytes_per_second, newly_informed, rounds_to_reach_all, share_missed,
    };
}

mod in_ordercast_protocol {
    use ordercast_protocol::{
        Broadcast, Bytes, Carrier, CausalOrder, Delivery, Durable, Event, FifoOrder, Group,
        GroupId, Incarnation, InvalidMessage, InvalidName, InvalidSeat, MAX_MEMBERS, Member,
        MemberId, Name, Payload, PeerStatus, Protocol, Reason, Run, RunId, Seat, SendError,
        SnapshotId, Stack, Start, Status, Storage, Time, TotalOrder, Transmit, View, Wait,
        founding,
    };
}

mod in_ordercast_protocol_founding {
    use ordercast_protocol::founding::{Charter, Founding, Hello};
}

mod in_ordercast_sim {
    use ordercast_sim::{
        Disagreement, History, Mark, Network, Packet, Probe, Sim, Tally, Trace, Violation,
        WithDisk, check_agreement, group, protocol, shrink,
    };
}

mod in_ordercast_sim_group {
    use ordercast_sim::group::{
        Action, Boot, Campaign, Failure, Fault, FixedLayer, Outcome, Plan, Target,
    };
}

mod in_ordercast_total {
    use ordercast_total::{Ballot, Config, Sequenced, Sequencer, Vote, consensus, protocol};
}

mod in_ordercast_total_consensus {
    use ordercast_total::consensus::{
        Config, Consensus, InvalidConfig, InvalidStored, MemoryStorage, Message, Request, Response,
        Stored, Write,
    };
}

mod in_ordercast_view {
    use ordercast_view::{
        Config, InvalidTimeouts, Message, StackConfig, Views, causal, fifo, protocol, sequencer,
        vote,
    };
}
