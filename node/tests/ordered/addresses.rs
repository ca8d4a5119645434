//! Names that resolve late, to several addresses or to oneself.
