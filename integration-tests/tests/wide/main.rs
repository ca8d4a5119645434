//! Every stack where a deployment can take it: lost majorities, founders that restart, operators.

mod campaign;
mod checkers;
mod keying;
mod operations;
mod rare_seeds;
mod restarts;
mod setup;
mod spooling;
