//! Java's own format of key stores: a list of entries, and a SHA-1 of the password and that list.

use bytes::Buf;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, SliceReader};
use rustls_pki_types::CertificateDer;
use sha1::{Digest, Sha1};

use crate::store::{Contents, Passwords, pkcs8_key};

pub(crate) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const VERSION: u32 = 2;
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;
const DIGEST_BYTES: usize = 20;
/// The format has this between the password and the entries.
const SALT: &[u8] = b"Mighty Aphrodite";

/// None if the store is damaged or the password wrong. Without a password, as in Java, the
/// certificates are read unchecked.
pub(crate) fn parse(bytes: &[u8], passwords: Passwords) -> Option<Contents> {
    let (body, digest) = bytes.split_last_chunk::<DIGEST_BYTES>()?;
    let mut rest = body.strip_prefix(&MAGIC)?.strip_prefix(&VERSION.to_be_bytes())?;
    if passwords.store.is_some_and(|password| sha1(&[&utf16(password), SALT, body]) != *digest) {
        return None;
    }
    let mut contents = Contents::default();
    for _ in 0..rest.try_get_u32().ok()? {
        let kind = rest.try_get_u32().ok()?;
        let (_alias, _date) = (text(&mut rest)?, rest.try_get_u64().ok()?);
        match kind {
            CERTIFICATE_ENTRY => contents.trusted.push(certificate(&mut rest)?),
            KEY_ENTRY => {
                let (key, count) = (blob(&mut rest)?, rest.try_get_u32().ok()?);
                let chain = (0..count).map(|_| certificate(&mut rest)).collect::<Option<_>>()?;
                if contents.key.is_none() {
                    contents.key =
                        decrypt(key, &utf16(passwords.of_key())).as_deref().map(pkcs8_key);
                    contents.chain = chain;
                }
            }
            _ => return None,
        }
    }
    Some(contents)
}

/// The key lies between a seed and a check, under a stream of digests that starts from the seed.
fn decrypt(der: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let mut fields = SliceReader::new(AnyRef::from_der(der).ok()?.value()).ok()?;
    let _algorithm = AnyRef::decode(&mut fields).ok()?;
    let data = AnyRef::decode(&mut fields).ok()?.value();
    let (&seed, rest) = data.split_first_chunk::<DIGEST_BYTES>()?;
    let (hidden, check) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let stream = std::iter::successors(Some(seed), |last| Some(sha1(&[password, last])));
    let key: Vec<u8> = hidden.iter().zip(stream.skip(1).flatten()).map(|(a, b)| a ^ b).collect();
    (sha1(&[password, &key]) == *check).then_some(key)
}

fn certificate(rest: &mut &[u8]) -> Option<CertificateDer<'static>> {
    let _kind = text(rest)?;
    Some(blob(rest)?.to_vec().into())
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = rest.try_get_u16().ok()?;
    rest.split_off(..usize::from(len))
}

fn blob<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = rest.try_get_u32().ok()?;
    rest.split_off(..len as usize)
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn sha1(parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    parts.iter().fold(Sha1::new(), Sha1::chain_update).finalize().into()
}
