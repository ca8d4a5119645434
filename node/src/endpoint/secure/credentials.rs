//! What this side can show, and what the other side has shown.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use ordercast_protocol::Name;

use super::tls::{Chain, Material, Tls};
use crate::{Keyring, endpoint::refusal::Refusal, key::LinkSecret};

/// How soon after its certificate has expired a peer loses its link.
const RECHECK: Duration = Duration::from_secs(60);

/// With both, an endpoint accepts either, and dials with TLS where the peer has it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) keys: Option<Keyring>,
    pub(crate) tls: Option<Tls>,
}

/// How the other end of a connection was admitted.
pub(crate) enum Proof {
    Nothing,
    Key(LinkSecret),
    Certificate { chain: Chain, verified_by: Weak<Material>, verified_at: Instant },
}

impl Credentials {
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_none() && self.tls.is_none()
    }
}

/// Logs what peers will hold against each certificate that this side is given. That stops nothing, since
/// the files can be mended while the endpoint runs.
#[derive(Default)]
pub(crate) struct CertificateWatch {
    checked: Weak<Material>,
}

impl CertificateWatch {
    pub(crate) fn check(&mut self, own: &Credentials, me: &Name) {
        let Some(material) = own.tls.as_ref().map(Tls::material) else { return };
        if !std::mem::replace(&mut self.checked, Arc::downgrade(&material)).ptr_eq(&self.checked)
            && let Err(flaw) = material.verify_own(me)
        {
            tracing::warn!("this member's own certificate {flaw}");
        }
    }
}

impl Proof {
    /// Whether the other end may call itself `name`. The key makes no difference between members.
    pub(crate) fn allows(&self, name: &Name) -> Result<(), Refusal> {
        let Self::Certificate { chain, .. } = self else { return Ok(()) };
        chain.certifies(name).map_err(Refusal::TheirCertificate)
    }

    /// Whether the other end has a certificate for one of `names`.
    pub(crate) fn is_among(&self, names: &[String]) -> bool {
        matches!(self, Self::Certificate { chain, .. } if names.iter().any(|it| chain.lists(it)))
    }

    /// Says why the other end would no longer be admitted, if that is so.
    pub(crate) fn renew(&mut self, now: Instant, own: &Credentials) -> Result<(), String> {
        let holds = |secret| own.keys.as_ref().is_some_and(|it| it.link_secrets().contains(secret));
        match self {
            Self::Nothing if own.is_empty() => Ok(()),
            Self::Nothing => Err("it has shown neither a key nor a certificate".into()),
            Self::Key(secret) if holds(secret) => Ok(()),
            Self::Key(_) => Err("its key was withdrawn".into()),
            Self::Certificate { chain, verified_by, verified_at } => {
                let material = own.tls.as_ref().ok_or("TLS was withdrawn")?.material();
                if verified_by.as_ptr() != Arc::as_ptr(&material) || now > *verified_at + RECHECK {
                    material.verify(chain).map_err(|flaw| format!("its certificate {flaw}"))?;
                    (*verified_by, *verified_at) = (Arc::downgrade(&material), now);
                }
                Ok(())
            }
        }
    }
}
