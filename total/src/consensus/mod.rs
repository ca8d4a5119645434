//! Total order by consensus.
