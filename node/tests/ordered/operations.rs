//! What an operator does to a running group, and is told.
