//! Virtual synchrony for ordercast's ordered stacks, free of I/O.
