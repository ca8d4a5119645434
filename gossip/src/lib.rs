//! Rumors, anti-entropy and SWIM membership, free of I/O.
