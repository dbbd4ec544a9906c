//! Whether the other end's certificate is good.
//!
//! webpki judges chains. Kafka's users also have three things that Java takes and the web does not:
//! a certificate that is itself in the trust store, one of version 1, and one that names its host
//! only in its subject.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use webpki::RawPublicKeyEntity;

use super::certificate::Certificate;

/// Past this, the list would not fit a handshake message that Java takes.
const HINT_BYTES_MAX: usize = 24 * 1024;

#[derive(Debug)]
pub(super) struct Trust {
    /// Each is trusted as it is.
    certificates: Vec<CertificateDer<'static>>,
    /// Those that may sign others. If a client's own could, it could make up any principal.
    roots: Arc<RootCertStore>,
    of_clients: Option<Arc<dyn ClientCertVerifier>>,
    /// Tells a caller which of its certificates to show.
    hints: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct ServerCheck {
    pub(super) trust: Arc<Trust>,
    pub(super) checks_host: bool,
}

#[derive(Debug)]
pub(super) struct ClientCheck {
    pub(super) trust: Arc<Trust>,
    pub(super) is_required: bool,
}

impl Trust {
    /// None if no certificate can be read.
    pub(super) fn new(
        mut certificates: Vec<CertificateDer<'static>>,
        provider: &Arc<CryptoProvider>,
    ) -> Option<Self> {
        let (mut roots, mut hints) = (RootCertStore::empty(), Vec::<DistinguishedName>::new());
        certificates.retain(|der| {
            let Ok(certificate) = Certificate::parse(der) else { return false };
            hints.push(certificate.encoded_issuer_hint().to_vec().into());
            !certificate.may_sign() || roots.add(der.clone()).is_ok()
        });
        if hints.iter().map(|name| name.as_ref().len()).sum::<usize>() > HINT_BYTES_MAX {
            hints.clear();
        }
        let roots = Arc::new(roots);
        let of_clients =
            WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), Arc::clone(provider));
        let (of_clients, algorithms) =
            (of_clients.build().ok(), provider.signature_verification_algorithms);
        (!certificates.is_empty()).then_some(Self {
            certificates,
            roots,
            of_clients,
            hints,
            algorithms,
        })
    }

    pub(super) fn verify_server(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        self.verify(leaf, now, || {
            let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, rest, now, algorithms)
        })
    }

    pub(super) fn verify_client(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        self.verify(leaf, now, || {
            let verifier = self.of_clients.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            verifier.verify_client_cert(leaf, rest, now).map(drop)
        })
    }

    fn verify(
        &self,
        leaf: &CertificateDer,
        now: UnixTime,
        verify_chain: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let certificate = Certificate::parse(leaf)?;
        certificate.check_dates(now)?;
        if self.certificates.iter().any(|trusted| trusted == leaf) {
            return Ok(());
        }
        if !certificate.is_version_1() {
            return verify_chain();
        }
        let (signed, signature) = certificate.signed_part();
        let is_signer = |issuer: Certificate| {
            issuer.may_sign()
                && !issuer.constrains_names()
                && issuer.is_named_as_issuer_by(&certificate)
                && has_signed(&issuer.public_key(), self.algorithms.all, signed, signature)
        };
        let is_signed =
            self.certificates.iter().flat_map(|der| Certificate::parse(der)).any(is_signer);
        is_signed.then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }

    /// webpki holds only the alternative names to an authority's constraints.
    fn may_go_by_subject(&self, rest: &[CertificateDer]) -> bool {
        let is_free =
            |der: &CertificateDer| Certificate::parse(der).is_ok_and(|it| !it.constrains_names());
        self.roots.roots.iter().all(|root| root.name_constraints.is_none())
            && rest.iter().all(is_free)
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(leaf)?.public_key();
        let mut schemes = self.algorithms.mapping.iter();
        match schemes.find(|(scheme, _)| *scheme == signed.scheme) {
            Some((_, algorithms)) if has_signed(&key, algorithms, message, signed.signature()) => {
                Ok(HandshakeSignatureValid::assertion())
            }
            _ => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(leaf)?.public_key();
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }
}

fn has_signed(
    key: &SubjectPublicKeyInfoDer,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms
            .iter()
            .any(|&algorithm| key.verify_signature(algorithm, message, signature).is_ok())
    })
}

/// Both verifiers check the handshake's signature in the same way.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.trust.verify_tls12(message, leaf, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.trust.verify_tls13(message, leaf, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for ServerCheck {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.trust.verify_server(leaf, rest, now)?;
        let is_named = || {
            ParsedCertificate::try_from(leaf).is_ok_and(|it| verify_server_name(&it, host).is_ok())
                || Certificate::parse(leaf).is_ok_and(|it| it.names_by_subject(host))
                    && self.trust.may_go_by_subject(rest)
        };
        match !self.checks_host || is_named() {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::NotValidForName.into()),
        }
    }

    verify_signatures!();
}

impl ClientCertVerifier for ClientCheck {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust.verify_client(leaf, rest, now).map(|()| ClientCertVerified::assertion())
    }

    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.hints
    }

    verify_signatures!();
}
