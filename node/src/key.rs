//! The group key, its file, and the sealing of datagrams.

use std::{
    fmt, fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use chacha20poly1305::{AeadInPlace, KeyInit, Tag, XChaCha20Poly1305, XNonce};
use ring::hkdf;

const KEY_BYTES: usize = 32;
const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// What a TCP handshake proves that both ends know.
pub(crate) type LinkSecret = [u8; KEY_BYTES];

/// The keys that authenticate and encrypt a group's traffic. Clones share one set of keys.
///
/// The first key is used for sending, and all are accepted, so a group changes its key in three
/// steps, each made at every member before the next: add the new key last, move it first, drop the
/// old one. [`replace`](Self::replace) takes a step while the member runs.
#[derive(Clone)]
pub struct Keyring(Arc<RwLock<Arc<[Key]>>>);

/// TCP and UDP get unrelated secrets, so that neither can weaken the other.
struct Key {
    link: LinkSecret,
    datagram: XChaCha20Poly1305,
}

/// Why there is no [`Keyring`]. No message quotes the text of a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The file could not be read.
    #[error("cannot read the key file {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The file could not be created. One that exists is never overwritten.
    #[error("cannot create the key file {}: {cause}", path.display())]
    Create {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// This line, counted from 1, is neither a key, a comment nor blank.
    #[error("line {0} of the key file is not 64 hexadecimal digits, as `ordercast keygen` writes")]
    Malformed(usize),
    /// There is no key, or there are over [`Keyring::MAX_KEYS`].
    #[error("a key file holds 1 to {max} keys, not {0}", max = Keyring::MAX_KEYS)]
    Count(usize),
}

impl Keyring {
    /// The most keys held at once. A stranger's packet costs one attempt for each.
    pub const MAX_KEYS: usize = 4;
    /// How many bytes [`seal`](Self::seal) adds.
    pub(crate) const SEAL_OVERHEAD: usize = NONCE_BYTES + TAG_BYTES;

    /// Reads the text of a key file: one key a line. Blank lines and `#` comments are skipped.
    ///
    /// # Errors
    /// A line is not a key, or there are too few or too many.
    pub fn parse(text: &str) -> Result<Self, KeyError> {
        let mut keys = Vec::new();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            let digits = line.split('#').next().unwrap_or_default().trim();
            if !digits.is_empty() {
                let mut secret = [0; KEY_BYTES];
                hex::decode_to_slice(digits, &mut secret)
                    .map_err(|_| KeyError::Malformed(index + 1))?;
                keys.push(Key::derive(&secret));
            }
        }
        if !(1..=Self::MAX_KEYS).contains(&keys.len()) {
            return Err(KeyError::Count(keys.len()));
        }
        Ok(Self(Arc::new(RwLock::new(keys.into()))))
    }

    /// Reads a key file, and logs a warning if other users can read it too.
    ///
    /// # Errors
    /// It cannot be read, or [`parse`](Self::parse) refuses it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        let path = path.as_ref();
        let text = fs::File::open(path).and_then(|file| {
            warn_if_shared(path, &file.metadata()?);
            io::read_to_string(file.take(MAX_FILE_BYTES))
        });
        Self::parse(&text.map_err(|cause| KeyError::Read { path: path.into(), cause })?)
    }

    /// Writes a fresh key to a new file, which on Unix only its owner can read.
    ///
    /// # Errors
    /// The file exists, or cannot be written.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, KeyError> {
        let path = path.as_ref();
        let text = hex::encode(random_bytes::<KEY_BYTES>()) + "\n";
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create_new(true).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
            .map_err(|cause| KeyError::Create { path: path.into(), cause })?;
        Self::parse(&text)
    }

    /// Takes over the keys of `other`, here and in every clone. Links that were made with a key
    /// that is gone are closed, and made again.
    pub fn replace(&self, other: &Self) {
        let keys = other.keys();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = keys;
    }

    fn keys(&self) -> Arc<[Key]> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The secrets for TCP, the one to dial with first.
    pub(crate) fn link_secrets(&self) -> Vec<LinkSecret> {
        self.keys().iter().map(|key| key.link).collect()
    }

    /// Encrypts `datagram[header..]` in place and appends its tag and a random nonce. The header
    /// stays readable, and is authenticated too.
    pub(crate) fn seal(&self, datagram: &mut Vec<u8>, header: usize) {
        let nonce = XNonce::from(random_bytes::<NONCE_BYTES>());
        let (header, body) = datagram.split_at_mut(header);
        let tag = self.keys()[0].datagram.encrypt_in_place_detached(&nonce, header, body);
        datagram.extend(tag.expect("a datagram is far below the cipher's limit of 256 GiB"));
        datagram.extend(nonce);
    }

    /// Undoes [`seal`](Self::seal) in place and gives what follows the header, or `None` if no key
    /// here sealed these bytes. A replayed datagram opens again: the caller must be idempotent.
    pub(crate) fn open<'a>(&self, datagram: &'a mut [u8], header: usize) -> Option<&'a [u8]> {
        let (header, rest) = datagram.split_at_mut_checked(header)?;
        let (body, trailer) = rest.split_at_mut(rest.len().checked_sub(Self::SEAL_OVERHEAD)?);
        let (tag, nonce) = trailer.split_at(TAG_BYTES);
        let (tag, nonce) = (Tag::from_slice(tag), XNonce::from_slice(nonce));
        // The cipher checks the tag before it decrypts, so a wrong key leaves the body intact.
        let opens = |key: &Key| key.datagram.decrypt_in_place_detached(nonce, header, body, tag);
        self.keys().iter().map(opens).any(|result| result.is_ok()).then_some(body)
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring").field("keys", &self.keys().len()).finish_non_exhaustive()
    }
}

impl Key {
    fn derive(secret: &[u8; KEY_BYTES]) -> Self {
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, b"ordercast group key").extract(secret);
        let expand = |purpose: &[u8]| {
            let mut key = [0; KEY_BYTES];
            root.expand(&[purpose], hkdf::HKDF_SHA256)
                .and_then(|material| material.fill(&mut key))
                .expect("a key is as long as one SHA-256 digest");
            key
        };
        Self {
            link: expand(b"link"),
            datagram: XChaCha20Poly1305::new(&expand(b"datagram").into()),
        }
    }
}

#[cfg(unix)]
pub(crate) fn warn_if_shared(path: &Path, file: &fs::Metadata) {
    let mode = std::os::unix::fs::MetadataExt::mode(file) & 0o777;
    if file.is_file() && mode & 0o044 != 0 {
        let path = path.display();
        tracing::warn!(
            "other users can read the key file {path} (mode {mode:04o}): chmod it to 0600"
        );
    }
}

#[cfg(not(unix))]
pub(crate) fn warn_if_shared(_: &Path, _: &fs::Metadata) {}

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides randomness");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(digits: &[&str]) -> Keyring {
        Keyring::parse(&digits.iter().map(|d| d.repeat(64) + "\n").collect::<String>()).unwrap()
    }

    fn sealed(by: &Keyring) -> Vec<u8> {
        let mut datagram = b"v1secret".to_vec();
        by.seal(&mut datagram, 2);
        datagram
    }

    /// These were computed from `docs/formats.md` alone, with OpenSSL and libsodium.
    #[test]
    fn secrets_and_sealed_datagrams_are_those_of_wire_version_1() {
        let link = "12dcd24cef645487d3105ee7cff977102591f2625d43d9076dd6c6ea28b5621c";
        assert_eq!(hex::encode(ring(&["a"]).link_secrets()[0]), link);
        let datagram = "6f6701010167dc46f977eeed677d7e40738e79fcac41ba999be597d35dc4ae3598db7cef\
                        49c724016f6dbaf00d15000102030405060708090a0b0c0d0e0f1011121314151617";
        let stamp = [7, 0, 1].map(u64::to_le_bytes).concat();
        assert_eq!(ring(&["a"]).open(&mut hex::decode(datagram).unwrap(), 6), Some(&stamp[..]));
    }

    #[test]
    fn any_held_key_opens_and_no_other() {
        let datagram = sealed(&ring(&["a"]));
        assert!(!datagram.windows(6).any(|window| window == b"secret"));
        assert_eq!(ring(&["b", "a"]).open(&mut datagram.clone(), 2), Some(&b"secret"[..]));
        assert_eq!(ring(&["b"]).open(&mut datagram.clone(), 2), None);
    }

    #[test]
    fn a_changed_or_shortened_datagram_does_not_open() {
        let keys = ring(&["a"]);
        let datagram = sealed(&keys);
        for index in 0..datagram.len() {
            let mut changed = datagram.clone();
            changed[index] ^= 1;
            assert_eq!(keys.open(&mut changed, 2), None);
            assert_eq!(keys.open(&mut datagram.clone()[..index], 2), None);
        }
    }

    #[test]
    fn replacing_keys_reaches_every_clone() {
        let keys = ring(&["a"]);
        let clone = keys.clone();
        keys.replace(&ring(&["b", "a"]));
        assert!(ring(&["b"]).open(&mut sealed(&clone), 2).is_some());
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let text = format!("\u{feff}# ours\r\n\r\n  {} # new\r\n", "A".repeat(64));
        assert_eq!(Keyring::parse(&text).unwrap().link_secrets(), ring(&["a"]).link_secrets());
    }

    #[test]
    fn neither_errors_nor_debug_output_show_a_key() {
        let error = Keyring::parse(&format!("\n{}", "a".repeat(63))).unwrap_err();
        assert_eq!(format!("{error:?}"), "Malformed(2)");
        assert_eq!(format!("{:?}", ring(&["a"])), "Keyring { keys: 1, .. }");
        assert!(matches!(Keyring::parse("# none"), Err(KeyError::Count(0))));
    }
}
