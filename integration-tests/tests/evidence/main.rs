//! Exhaustive model checking, and the faults that review and mutations have found.

mod early_commit;
mod init;
mod model;
mod regressions;
mod votes;
