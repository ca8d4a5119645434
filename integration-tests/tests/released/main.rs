//! The public paths and fields of the first release. If this stops compiling, a program that was
//! written against that release has been broken. Add to it at each release, and never take away.
#![allow(dead_code, unused_imports, reason = "that it compiles is the check")]

mod fields;
mod paths;

/// A private field can take an automatic trait away, with no change to any signature.
const _: () = {
    use std::panic::{RefUnwindSafe, UnwindSafe};
    const fn crosses_threads_and_panics<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    crosses_threads_and_panics::<ordercast::Config>();
    crosses_threads_and_panics::<ordercast::Event<String>>();
    crosses_threads_and_panics::<ordercast::Receiver<String>>();
    crosses_threads_and_panics::<ordercast::Recovery>();
    crosses_threads_and_panics::<ordercast::Remote>();
    crosses_threads_and_panics::<ordercast::RemoteError>();
    crosses_threads_and_panics::<ordercast::Sender<String>>();
    crosses_threads_and_panics::<ordercast::SnapshotRequest>();
    fn of_any_machine<M: ordercast::StateMachine>() {
        crosses_threads_and_panics::<ordercast::Replica<M>>();
    }

    // These have moved to other crates, where `cargo semver-checks` does not follow them.
    use ordercast_total::consensus;
    crosses_threads_and_panics::<ordercast::CodecError>();
    crosses_threads_and_panics::<consensus::Config>();
    crosses_threads_and_panics::<consensus::Consensus>();
    crosses_threads_and_panics::<consensus::InvalidConfig>();
    crosses_threads_and_panics::<consensus::InvalidStored>();
    crosses_threads_and_panics::<consensus::MemoryStorage>();
    crosses_threads_and_panics::<consensus::Message>();
    crosses_threads_and_panics::<consensus::Request>();
    crosses_threads_and_panics::<consensus::Response>();
    crosses_threads_and_panics::<consensus::Stored>();
    crosses_threads_and_panics::<consensus::Write>();
};
