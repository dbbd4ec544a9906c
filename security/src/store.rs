//! Key stores and trust stores. The contents tell the format, since a file that is said to be JKS
//! is often PKCS12.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::LineEnding;
use pkcs8::der::pem;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::{Secret, jks, pbe};

const FILE_BYTES_MAX: u64 = 16 << 20;

/// The certificates that vouch for the other end. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustStore(pub(crate) Vec<CertificateDer<'static>>);

/// A private key, and the chain of certificates that begins with its own.
#[derive(Debug, PartialEq, Eq)]
pub struct Identity {
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: PrivateKeyDer<'static>,
}

/// Completes a sentence that begins with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not in JKS, PKCS12 or PEM")]
    UnknownFormat,
    #[error("is damaged, or its password is wrong")]
    Undecipherable,
    #[error("is encrypted in a way that is not supported")]
    UnknownCipher,
    #[error("holds no certificate")]
    NoCertificate,
    #[error("holds no private key that its password opens")]
    NoKey,
}

/// What a store of any format holds.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) trusted: Vec<CertificateDer<'static>>,
    /// The first, if there are several.
    pub(crate) key: Option<PrivateKeyDer<'static>>,
    pub(crate) chain: Vec<CertificateDer<'static>>,
}

/// A key without a password of its own has the store's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Passwords<'a> {
    pub(crate) store: Option<&'a str>,
    pub(crate) key: Option<&'a str>,
}

impl<'a> Passwords<'a> {
    fn of_store(password: Option<&'a Secret>) -> Self {
        Self { store: password.map(Secret::expose), key: None }
    }

    pub(crate) fn of_key(self) -> &'a str {
        self.key.or(self.store).unwrap_or_default()
    }
}

impl TrustStore {
    pub fn read(path: &Path, password: Option<&Secret>) -> Result<Self, StoreError> {
        Contents::read(path, Passwords::of_store(password))?.into_trust()
    }

    pub fn to_pem(&self) -> String {
        certificates_to_pem(&self.0)
    }
}

impl Identity {
    pub fn read(path: &Path, password: Option<&Secret>) -> Result<Self, StoreError> {
        Contents::read(path, Passwords::of_store(password))?.into_identity()
    }

    /// The chain, and the key.
    pub fn to_pem(&self) -> (String, Secret) {
        let label = match self.key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        (certificates_to_pem(&self.chain), Secret::new(to_pem(label, self.key.secret_der())))
    }
}

impl Clone for Identity {
    fn clone(&self) -> Self {
        Self { chain: self.chain.clone(), key: self.key.clone_key() }
    }
}

impl Contents {
    pub(crate) fn read(path: &Path, passwords: Passwords) -> Result<Self, StoreError> {
        let mut bytes = Vec::new();
        File::open(path)?.take(FILE_BYTES_MAX).read_to_end(&mut bytes)?;
        Self::parse(&bytes, passwords)
    }

    /// As in Java, the certificate of a key in the store is trusted too.
    pub(crate) fn into_trust(self) -> Result<TrustStore, StoreError> {
        let Self { mut trusted, chain, .. } = self;
        trusted.extend(chain.into_iter().next());
        trusted.dedup();
        if trusted.is_empty() { Err(StoreError::NoCertificate) } else { Ok(TrustStore(trusted)) }
    }

    pub(crate) fn into_identity(self) -> Result<Identity, StoreError> {
        match self {
            Self { key: Some(key), chain, .. } if !chain.is_empty() => Ok(Identity { chain, key }),
            Self { key: Some(_), .. } => Err(StoreError::NoCertificate),
            Self { key: None, .. } => Err(StoreError::NoKey),
        }
    }

    fn parse(bytes: &[u8], passwords: Passwords) -> Result<Self, StoreError> {
        const DER_SEQUENCE: u8 = 0x30;
        match str::from_utf8(bytes) {
            Ok(text) if text.contains("-----BEGIN ") => Self::from_pem(text, passwords),
            _ if bytes.starts_with(&jks::MAGIC) => {
                jks::parse(bytes, passwords).ok_or(StoreError::Undecipherable)
            }
            _ if bytes.starts_with(&[DER_SEQUENCE]) => Self::from_pkcs12(bytes, passwords.store),
            _ => Err(StoreError::UnknownFormat),
        }
    }

    fn from_pkcs12(bytes: &[u8], password: Option<&str>) -> Result<Self, StoreError> {
        use p12_keystore::error::Error::{UnsupportedEncryptionScheme, UnsupportedMacAlgorithm};
        let policy = Pkcs12ImportPolicy::Strict;
        let store = match KeyStore::from_pkcs12(bytes, password.unwrap_or_default(), policy) {
            Ok(store) => store,
            Err(UnsupportedEncryptionScheme | UnsupportedMacAlgorithm) => {
                return Err(StoreError::UnknownCipher);
            }
            Err(_) => return Err(StoreError::Undecipherable),
        };
        let der = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
        let mut contents = Self::default();
        for (_, entry) in store.entries() {
            if let KeyStoreEntry::Certificate(certificate) = entry {
                contents.trusted.push(der(certificate));
            }
        }
        if let Some((_, entry)) = store.private_key_chain() {
            contents.key = Some(pkcs8_key(entry.key().as_der()));
            contents.chain = entry.certs().iter().map(der).collect();
        }
        Ok(contents)
    }

    pub(crate) fn from_pem(text: &str, passwords: Passwords) -> Result<Self, StoreError> {
        const BEGIN: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
        const END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
        if text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(StoreError::UnknownCipher);
        }
        let text = into_lines(text);
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        let chain = chain.map_err(|_| StoreError::Undecipherable)?;
        let key = match text.split_once(BEGIN).and_then(|(_, rest)| rest.split_once(END)) {
            Some((base64, _)) => Some(decrypt_key(base64, passwords.of_key())?),
            None => PrivateKeyDer::from_pem_slice(text.as_bytes()).ok(),
        };
        Ok(Self { trusted: chain.clone(), key, chain })
    }
}

/// In a properties file, PEM has lost its line breaks.
fn into_lines(pem: &str) -> String {
    let lay_out = |part: &str| match part.starts_with("BEGIN ") || part.starts_with("END ") {
        true => format!("-----{part}-----\n"),
        false => part.split_whitespace().flat_map(|word| [word, "\n"]).collect(),
    };
    pem.split("-----").map(lay_out).collect()
}

fn decrypt_key(base64: &str, password: &str) -> Result<PrivateKeyDer<'static>, StoreError> {
    // The parser that bears any layout passes over this kind of block, so it gets another label.
    let relabelled = format!("-----BEGIN PRIVATE KEY-----{base64}-----END PRIVATE KEY-----\n");
    let block = PrivatePkcs8KeyDer::from_pem_slice(relabelled.as_bytes())
        .map_err(|_| StoreError::Undecipherable)?;
    Ok(pkcs8_key(&pbe::decrypt(block.secret_pkcs8_der(), password)?))
}

pub(crate) fn pkcs8_key(der: &[u8]) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(der.to_vec()).into()
}

fn certificates_to_pem(certificates: &[CertificateDer<'_>]) -> String {
    certificates.iter().map(|certificate| to_pem("CERTIFICATE", certificate)).collect()
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_string(label, LineEnding::LF, der).expect("the labels are valid constants")
}

#[cfg(test)]
mod tests {
    use pkcs8::PrivateKeyInfoRef;
    use pkcs8::der::Decode;
    use pkcs8::pkcs5::pbes2::Parameters;

    use super::*;

    /// An Ed25519 key of zeros.
    fn key() -> Vec<u8> {
        let head = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];
        [&head[..], &[0; 32]].concat()
    }

    #[test]
    fn an_encrypted_key_in_pem_needs_its_password() {
        let key = key();
        let cipher = Parameters::generate_pbkdf2_sha256_aes256cbc(10, &[1; 8], [2; 16]).unwrap();
        let plain = PrivateKeyInfoRef::from_der(&key).unwrap();
        let encrypted = plain.encrypt_with_params(cipher, "sésame").unwrap();
        let text =
            to_pem("ENCRYPTED PRIVATE KEY", encrypted.as_bytes()) + &to_pem("CERTIFICATE", b"x");

        let parse = |key| Contents::parse(text.as_bytes(), Passwords { store: None, key });
        let contents = parse(Some("sésame")).unwrap();
        assert_eq!((contents.key, contents.chain.len()), (Some(pkcs8_key(&key)), 1));
        for password in [Some("wrong"), None] {
            assert!(matches!(parse(password), Err(StoreError::NoKey)));
        }
    }

    #[test]
    fn what_is_no_store_is_refused() {
        let endless = [&jks::MAGIC[..], &[0, 0, 0, 2], &[255; 40]].concat();
        for bytes in [&b""[..], b"text", b"0123", &jks::MAGIC, &endless] {
            assert!(Contents::parse(bytes, Passwords::default()).is_err(), "{bytes:?}");
        }
    }

    #[test]
    fn a_key_is_never_shown() {
        let identity = Identity { chain: Vec::new(), key: pkcs8_key(&[0xab; 4]) };
        let shown = format!("{identity:?} {:?}", identity.to_pem());
        assert!(["171", "abab", "q6ur"].iter().all(|form| !shown.contains(form)), "{shown}");
    }
}
