//! The flags for the group key and for TLS.

use std::{ffi::OsString, path::PathBuf};

use ordercast::{Address, KeyError, Keyring, Name, Remote, Tls, TlsError};

use super::failure::Outcome;

#[derive(Debug, Clone, clap::Args)]
pub(crate) struct KeyFlag {
    /// The group key, from `ordercast keygen`. A member reads it again on SIGHUP
    #[arg(long, value_name = "FILE")]
    pub(super) key_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct TlsFlags {
    /// The authorities whose certificates are trusted, in PEM. A member reads it again on SIGHUP
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_key"])]
    tls_ca: Option<PathBuf>,
    /// This side's certificate and its chain, in PEM. A member's name must be one of its DNS names
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_ca")]
    tls_key: Option<PathBuf>,
}

/// What a command shows to the members that it connects to.
#[derive(Debug, clap::Args)]
pub(crate) struct CredentialFlags {
    #[command(flatten)]
    pub(crate) key: KeyFlag,
    #[command(flatten)]
    pub(crate) tls: TlsFlags,
}

/// The flags of a command that asks a member of one group.
#[derive(Debug, clap::Args)]
pub(crate) struct RemoteFlags {
    /// Which group is meant, if that endpoint has several
    #[arg(long, value_name = "NAME")]
    pub(crate) group: Option<Name>,
    #[command(flatten)]
    credentials: CredentialFlags,
}

impl KeyFlag {
    pub(crate) fn load(&self) -> Result<Option<Keyring>, KeyError> {
        self.key_file.as_ref().map(Keyring::load).transpose()
    }
}

impl TlsFlags {
    pub(crate) fn load(&self) -> Result<Option<Tls>, TlsError> {
        let files = self.tls_ca.as_ref().zip(self.tls_cert.as_ref()).zip(self.tls_key.as_ref());
        files.map(|((ca, cert), key)| Tls::load(ca, cert, key)).transpose()
    }
}

impl CredentialFlags {
    pub(crate) fn remote(&self, address: Address) -> Outcome<Remote> {
        Ok(self.tls.load()?.into_iter().fold(Remote::new(address, self.key.load()?), Remote::tls))
    }

    /// The same flags, for a child process.
    pub(crate) fn to_flags(&self) -> Vec<OsString> {
        let Self { key: KeyFlag { key_file }, tls: TlsFlags { tls_ca, tls_cert, tls_key } } = self;
        let flags = ["--key-file", "--tls-ca", "--tls-cert", "--tls-key"];
        let files = flags.into_iter().zip([key_file, tls_ca, tls_cert, tls_key]);
        files
            .filter_map(|(flag, file)| Some([flag.into(), file.clone()?.into()]))
            .flatten()
            .collect()
    }
}

impl RemoteFlags {
    pub(crate) fn remote(&self, address: Address) -> Outcome<Remote> {
        Ok(self.group.clone().into_iter().fold(self.credentials.remote(address)?, Remote::group))
    }
}
