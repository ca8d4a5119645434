//! Exhaustive model checking, and the faults that review and mutations have found.

mod init;
mod model;
mod regressions;
mod votes;
