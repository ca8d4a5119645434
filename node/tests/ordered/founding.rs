//! One group, whoever restarts.
