//! The CRDTs: their laws, their agreement with the `crdts` crate, and known hard cases.

mod encodings;
mod history;
mod laws;
mod oracle;
mod scenarios;
