//! What a certificate says, and its subject as Java prints it.

use std::fmt::{self, Write};

use rustls::CertificateError;
use rustls::pki_types::{ServerName, SubjectPublicKeyInfoDer, UnixTime};
use x509_parser::asn1_rs::{Any, FromDer, Tag, ToDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::{AttributeTypeAndValue, X509Name, X509Version};

/// The attributes that RFC 2253 has a word for. Any other is printed in digits.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Result<Self, CertificateError> {
        match X509Certificate::from_der(der) {
            Ok(([], certificate)) => Ok(Self(certificate)),
            _ => Err(CertificateError::BadEncoding),
        }
    }

    /// As `X500Principal.getName()` has it, since ACLs are written for that.
    pub(super) fn subject(&self) -> String {
        print_name(self.0.subject())
    }

    pub(super) fn public_key(&self) -> SubjectPublicKeyInfoDer<'a> {
        self.0.tbs_certificate.subject_pki.raw.into()
    }

    /// What the issuer has signed, and its signature.
    pub(super) fn signed_part(&self) -> (&[u8], &[u8]) {
        (self.0.tbs_certificate.as_ref(), &self.0.signature_value.data)
    }

    /// The issuer of the certificates that are trusted because this one is.
    pub(super) fn encoded_issuer_hint(&self) -> &[u8] {
        if self.may_sign() { self.0.subject().as_raw() } else { self.0.issuer().as_raw() }
    }

    /// Such a one has no extensions, and so no limits on its use.
    pub(super) fn is_version_1(&self) -> bool {
        self.0.version() == X509Version::V1 && self.0.extensions().is_empty()
    }

    pub(super) fn may_sign(&self) -> bool {
        self.0.is_ca() || self.is_version_1() && self.is_named_as_issuer_by(self)
    }

    pub(super) fn is_named_as_issuer_by(&self, other: &Certificate) -> bool {
        self.0.subject().as_raw() == other.0.issuer().as_raw()
    }

    pub(super) fn constrains_names(&self) -> bool {
        !matches!(self.0.name_constraints(), Ok(None))
    }

    pub(super) fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.0.validity();
        match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
            now if now > validity.not_after.timestamp() => Err(CertificateError::Expired),
            now if now < validity.not_before.timestamp() => Err(CertificateError::NotValidYet),
            _ => Ok(()),
        }
    }

    pub(super) fn has_alternative_names_of(&self, other: &Self) -> bool {
        let own = self.alternative_names().unwrap_or_default();
        other.alternative_names().unwrap_or_default().iter().all(|name| own.contains(name))
    }

    /// The common name counts only for a host name, and only if no alternative name is one.
    pub(super) fn names_by_subject(&self, host: &ServerName) -> bool {
        let is_host = |name: &GeneralName| matches!(name, GeneralName::DNSName(_));
        let common_name = self.0.subject().iter_common_name().last();
        let (ServerName::DnsName(host), Some(name), Some(false)) = (
            host,
            common_name.and_then(|name| text(name.attr_value())),
            self.alternative_names().map(|names| names.iter().any(is_host)),
        ) else {
            return false;
        };
        match (name.strip_prefix("*."), host.as_ref().split_once('.')) {
            (Some(domain), Some((_, own))) => domain.eq_ignore_ascii_case(own),
            _ => name.eq_ignore_ascii_case(host.as_ref()),
        }
    }

    /// None if they are malformed.
    fn alternative_names(&self) -> Option<&[GeneralName<'a>]> {
        let extension = self.0.tbs_certificate.subject_alternative_name().ok()?;
        Some(extension.map_or(&[], |names| &names.value.general_names))
    }
}

impl fmt::Display for Certificate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, validity) = (self.subject(), self.0.validity());
        let (from, until) = (validity.not_before.to_datetime(), validity.not_after.to_datetime());
        write!(f, "{subject:?}, valid from {} to {}", from.date(), until.date())
    }
}

fn print_name(name: &X509Name) -> String {
    let mut parts: Vec<_> = name
        .iter_rdn()
        .map(|part| part.iter().map(print_attribute).collect::<Vec<_>>().join("+"))
        .collect();
    parts.reverse();
    parts.join(",")
}

fn print_attribute(attribute: &AttributeTypeAndValue) -> String {
    let (digits, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == digits).map(|(_, word)| *word);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return format!("{keyword}={}", escape(text));
    }
    let mut printed = format!("{}=#", keyword.unwrap_or(&digits));
    for byte in value.to_der_vec().unwrap_or_default() {
        _ = write!(printed, "{byte:02x}");
    }
    printed
}

/// Java 17 reads every kind of string as UTF-8. What is not gets no text here, since with Java's
/// replacement characters two names could become one.
fn text<'a>(value: &Any<'a>) -> Option<&'a str> {
    const STRINGS: [Tag; 6] = [
        Tag::Utf8String,
        Tag::PrintableString,
        Tag::Ia5String,
        Tag::GeneralString,
        Tag::T61String,
        Tag::BmpString,
    ];
    str::from_utf8(value.data).ok().filter(|_| STRINGS.contains(&value.tag()))
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(BLANKS).len()..text.trim_end_matches(BLANKS).len();
    let mut escaped = String::new();
    for (index, c) in text.char_indices() {
        match c {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&index) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const CN: &[u8] = &[0x55, 4, 3];
    const OU: &[u8] = &[0x55, 4, 11];
    const DC: &[u8] = &[9, 0x92, 0x26, 0x89, 0x93, 0xf2, 0x2c, 100, 1, 25];
    const EMAIL: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 13, 1, 9, 1];

    fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
        [&[tag, contents.len() as u8], contents].concat()
    }

    /// A type, the tag of its value, and the value.
    type Attribute<'a> = (&'a [u8], u8, &'a [u8]);

    fn printed(parts: &[&[Attribute]]) -> String {
        let attribute =
            |&(oid, tag, value): &_| der(0x30, &[der(6, oid), der(tag, value)].concat());
        let part = |part: &&[_]| der(0x31, &Vec::from_iter(part.iter().flat_map(attribute)));
        let name = der(0x30, &Vec::from_iter(parts.iter().flat_map(part)));
        print_name(&X509Name::from_der(&name).unwrap().1)
    }

    #[test]
    fn a_name_is_printed_as_java_prints_it() {
        let several: &[&[Attribute]] =
            &[&[(DC, 22, b"org")], &[(CN, 19, b"a"), (OU, 12, b"b")], &[(EMAIL, 22, b"a@b")]];
        assert_eq!(printed(several), "1.2.840.113549.1.9.1=#1603614062,CN=a+OU=b,DC=org");
        for (tag, value, expected) in [
            (12, &b"a,b=c+d<e>#;\"\\/"[..], r#"CN=a\,b\=c\+d\<e\>\#\;\"\\/"#),
            (12, b"  a b ", r"CN=\ \ a b\ "),
            (12, b"a\0b", r"CN=a\00b"),
            (12, "é".as_bytes(), "CN=é"),
            (20, b"a_b", "CN=a_b"),
            (20, &[0xe9], "CN=#1401e9"),
            (30, b"\0a", r"CN=\00a"),
            (18, b"12", "CN=#12023132"),
        ] {
            assert_eq!(printed(&[&[(CN, tag, value)]]), expected);
        }
    }
}
