//! Private keys under a password, as PEM has them: by PBES2, or by the older triple DES of PKCS12,
//! which was long the best that Java could read.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, SliceReader};
use pkcs8::{EncryptedPrivateKeyInfoRef, ObjectIdentifier, PrivateKeyInfoRef};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use sha1::Sha1;

use crate::StoreError;

const SHA1_TRIPLE_DES: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.3");

/// Returns the key in PKCS8.
pub(crate) fn decrypt(der: &[u8], password: &str) -> Result<Vec<u8>, StoreError> {
    let key = if let Some(older) = TripleDes::parse(der) {
        older.decrypt(password)
    } else {
        let encrypted = EncryptedPrivateKeyInfoRef::from_der(der)
            .ok()
            .filter(|encrypted| encrypted.encryption_algorithm.pbes2().is_some())
            .ok_or(StoreError::UnknownCipher)?;
        encrypted.decrypt(password).ok().map(|key| key.as_bytes().to_vec())
    };
    key.filter(|key| PrivateKeyInfoRef::from_der(key).is_ok()).ok_or(StoreError::NoKey)
}

struct TripleDes<'a> {
    salt: &'a [u8],
    rounds: i32,
    data: &'a [u8],
}

impl<'a> TripleDes<'a> {
    fn parse(der: &'a [u8]) -> Option<Self> {
        let (algorithm, data) = pair(AnyRef::from_der(der).ok()?)?;
        let (name, parameters) = pair(algorithm)?;
        let (salt, rounds) = pair(parameters)?;
        let rounds = rounds.decode_as().ok()?;
        (name.value() == SHA1_TRIPLE_DES.as_bytes()).then(|| Self {
            salt: salt.value(),
            rounds,
            data: data.value(),
        })
    }

    fn decrypt(&self, password: &str) -> Option<Vec<u8>> {
        let derive =
            |what, len| derive_key_utf8::<Sha1>(password, self.salt, what, self.rounds, len);
        let key = derive(Pkcs12KeyType::EncryptionKey, 24).ok()?;
        let iv = derive(Pkcs12KeyType::Iv, 8).ok()?;
        let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&key, &iv).ok()?;
        cipher.decrypt_padded_vec::<Pkcs7>(self.data).ok()
    }
}

/// The first two fields of a sequence.
fn pair(sequence: AnyRef<'_>) -> Option<(AnyRef<'_>, AnyRef<'_>)> {
    let mut fields = SliceReader::new(sequence.value()).ok()?;
    Some((AnyRef::decode(&mut fields).ok()?, AnyRef::decode(&mut fields).ok()?))
}
