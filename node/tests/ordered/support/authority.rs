//! Certificates for tests.

use std::{fs, path::Path};

use ordercast::Tls;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The root's certificate, and the intermediate one that this signs with.
    pub(crate) root: String,
    chain: String,
}

/// A certificate with its chain, and its key, in PEM.
pub(crate) struct Certificate(pub(crate) String, pub(crate) String);

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let params = |name: String| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params
        };
        let key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(params(format!("{name} root")), key()).unwrap();
        let issuer = CertifiedIssuer::signed_by(params(name.into()), key(), &root).unwrap();
        Self { root: root.pem(), chain: issuer.pem(), issuer }
    }

    pub(crate) fn certify(&self, name: &str) -> Certificate {
        self.certify_until(name, 4000)
    }

    pub(crate) fn certify_until(&self, name: &str, year: i32) -> Certificate {
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.not_after = date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        Certificate(certificate.pem() + &self.chain, key.serialize_pem())
    }
}

impl Certificate {
    pub(crate) fn trusting(&self, roots: &str) -> Tls {
        Tls::parse(roots.as_bytes(), self.0.as_bytes(), self.1.as_bytes()).unwrap()
    }

    /// Writes `stem` with the endings `ca`, `crt` and `key`, and gives the flags that name them.
    pub(crate) fn save(&self, stem: &Path, roots: &str) -> String {
        for (ending, text) in [("ca", roots), ("crt", &self.0), ("key", &self.1)] {
            fs::write(stem.with_extension(ending), text).unwrap();
        }
        format!("--tls-ca {0}.ca --tls-cert {0}.crt --tls-key {0}.key", stem.display())
    }
}
