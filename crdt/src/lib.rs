//! Delta-state CRDTs: counters, sets, registers and maps.
