//! Ordered group messaging over TCP, and gossip over UDP.
