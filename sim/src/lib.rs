//! A seeded network simulator and order checkers.
