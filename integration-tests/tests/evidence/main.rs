//! Exhaustive model checking, and the faults that fuzzing and review have found.

mod model;
mod regressions;
