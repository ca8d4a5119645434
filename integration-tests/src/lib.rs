//! Cross-layer scenarios, fault campaigns and peer benchmarks.
