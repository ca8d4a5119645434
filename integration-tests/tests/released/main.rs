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
    crosses_threads_and_panics::<ordercast::Remote>();
};
