//! Who is at the other end of a connection, as shown by the group key or by a certificate.

mod credentials;
mod noise;
mod opening;
mod tls;

pub(crate) use self::credentials::{CertificateWatch, Credentials};
pub use self::tls::{Tls, TlsError};
pub(super) use self::{
    credentials::Proof,
    noise::{Cipher, TAG_BYTES},
    opening::{Means, Secured, Stream, accept, dial},
};
