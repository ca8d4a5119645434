//! Reliable FIFO and causal broadcast, free of I/O.
