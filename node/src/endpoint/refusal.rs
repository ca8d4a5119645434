//! Why two endpoints, or two of their groups, do not link.

use std::io;

use ordercast_protocol::{GroupId, Level, Name};
use ordercast_replica::Incompatible;
use rustls::{AlertDescription, CertificateError};

/// Each text completes "cannot link with PEER: ".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Io(io::Error),
    #[error("it does not speak the ordercast protocol")]
    Stranger,
    #[error("it speaks wire version {0}, and this side versions 1 to 2")]
    Version(u8),
    #[error("it speaks wire version {0}, and knows no such request: upgrade it first")]
    TooOld(u8),
    #[error("it has no group key, and this side requires one")]
    KeyMissingThere,
    #[error("it requires a group key, and this side has none (--key-file)")]
    KeyMissingHere,
    #[error("the two sides have different group keys")]
    WrongKey,
    #[error("it has no certificate, and this side requires TLS")]
    CertificateMissingThere,
    #[error("it speaks TLS, and this side has no certificate (--tls-cert)")]
    CertificateMissingHere,
    #[error("its certificate {0}")]
    TheirCertificate(Flaw),
    #[error("it says that this side's certificate {0}")]
    OurCertificate(Flaw),
    #[error("its {setting} is {theirs}, and here it is {ours}")]
    Differs { setting: &'static str, theirs: String, ours: String },
    #[error("it has no group called `{0}` open")]
    NoSuchGroup(Name),
    #[error(
        "it belongs to another group of the same name, founded separately (id {theirs}, here \
         {ours}): such groups never merge, so one must stop, and its members join the other"
    )]
    OtherGroup { theirs: GroupId, ours: GroupId },
    #[error(
        "the group is at level {0}, and version 0.1.0 supports only level 1: upgrade that member"
    )]
    BelowLevel(Level),
    #[error("its code does not fit: {0}")]
    TheirCode(Incompatible),
    #[error("this member's code does not fit: {0}")]
    OwnCode(Incompatible),
    #[error("{expected} was expected at that address, and {found} answered")]
    Misdialled { expected: Name, found: Name },
    #[error("duplicate name: another running process is called {0}")]
    Duplicate(Name),
    #[error("duplicate name: another running process has this member's name")]
    OwnNameInUse,
    #[error("the address leads back to this member")]
    Itself,
    #[error("there are too many peers")]
    Crowded,
    #[error("it refuses this member, and says: {0}")]
    Said(String),
}

/// What is wrong with a certificate. Each text completes "the certificate ".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("has expired, or is not valid yet")]
    Expired,
    #[error("is foreign: no trusted authority has signed it")]
    Foreign,
    #[error("is misnamed: `{member}` is not among its DNS names ({listed})")]
    Misnamed { member: Name, listed: String },
    #[error("is not meant for both TLS servers and TLS clients")]
    Purpose,
    #[error("cannot be used: {0}")]
    Other(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        let tls = error.get_ref().and_then(|inner| inner.downcast_ref());
        tls.and_then(Self::of_tls).unwrap_or(Self::Io(error))
    }
}

impl Refusal {
    /// The side that refuses a certificate has an error, and the other gets an alert.
    pub(super) fn of_tls(error: &rustls::Error) -> Option<Self> {
        use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};
        let flaw = |alert| match alert {
            AlertDescription::CertificateExpired => Some(Flaw::Expired),
            // An authority that only has the name of a trusted one gives a bad signature.
            AlertDescription::UnknownCA | AlertDescription::DecryptError => Some(Flaw::Foreign),
            AlertDescription::UnsupportedCertificate => Some(Flaw::Purpose),
            _ => None,
        };
        match error {
            InvalidCertificate(error) => {
                let flaw = flaw(CertificateError::clone(error).into());
                Some(Self::TheirCertificate(flaw.unwrap_or(Flaw::Other(error.to_string()))))
            }
            AlertReceived(alert) => flaw(*alert).map(Self::OurCertificate),
            NoCertificatesPresented => Some(Self::CertificateMissingThere),
            _ => None,
        }
    }

    /// Whether this is what a process that is starting or stopping, or a port probe, looks like.
    pub(super) fn is_hang_up(&self) -> bool {
        use io::ErrorKind::*;
        let kinds = [ConnectionRefused, ConnectionReset, BrokenPipe, NotConnected, UnexpectedEof];
        matches!(self, Self::Io(error) if kinds.contains(&error.kind()))
    }
}

/// The other end broke the protocol.
pub(crate) fn invalid(fault: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault.into())
}
