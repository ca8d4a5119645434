use std::fmt;
use std::hash::{Hash, Hasher};

/// The empty vectors of received packets, for reuse in outgoing ones. They change no behaviour, so
/// layers that differ only in them are equal, and a model checker takes them for one state.
#[derive(Clone)]
pub(super) struct Spare<T>(pub(super) Vec<Vec<T>>);

impl<T> PartialEq for Spare<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Spare<T> {}

impl<T> Hash for Spare<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl<T> fmt::Debug for Spare<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Spare")
    }
}
