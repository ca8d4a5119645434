use alloc::{string::String, sync::Arc, vec::Vec};

use bytes::Bytes;

/// Something a layer can carry. Layers clone a payload for each peer, so keep clones cheap.
pub trait Payload: Clone {
    /// About how many bytes it takes, for the limits on buffers and packets. The default suits
    /// types that own no heap memory.
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    /// The buffer that holds most of it, if there is one. See [`Versioned::buffers`](crate::Versioned::buffers).
    fn buffer(&self) -> Option<&Bytes> {
        None
    }
}

macro_rules! sized_by_type {
    ($($plain:ty),*) => { $(impl Payload for $plain {})* };
}
sized_by_type!((), bool, char, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

macro_rules! sized_by_length {
    ($($text:ty),*) => { $(impl Payload for $text {
        fn size(&self) -> usize {
            self.len()
        }
    })* };
}
sized_by_length!(&str, String, Arc<str>, &[u8], Vec<u8>, Arc<[u8]>, Bytes);

impl<T: Payload> Payload for Arc<T> {
    fn size(&self) -> usize {
        T::size(self)
    }
}
