//! The settings of TLS, and of the providers that fill in secrets.

use crate::config::setting::Effect::{Honoured, Ignored, Refused};
use crate::config::setting::{Section, boolean, class, int, list, password, string};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "TLS", effect: Honoured, help: "", rows: &[
        string("ssl.keystore.location").dynamic().per_listener()
            .help("The file with the node's key and certificates. It is read again when it changes. See [TLS](tls.md)."),
        password("ssl.keystore.password").dynamic().per_listener()
            .help("Opens that file."),
        password("ssl.key.password").dynamic().per_listener()
            .help("Opens a key in JKS or PEM. Without it, the key store's password does."),
        password("ssl.keystore.key").dynamic().per_listener()
            .help("The key itself, in PEM, instead of a file."),
        password("ssl.keystore.certificate.chain").dynamic().per_listener()
            .help("That key's certificate and those of its issuers, in PEM."),
        string("ssl.keystore.type").or("JKS").dynamic().per_listener()
            .help("`JKS`, `PKCS12` or `PEM`. Whichever it is, the contents decide."),
        string("ssl.truststore.location").dynamic().per_listener()
            .help("The file with the certificates that vouch for other nodes and for clients. It is read again when it changes. Without a trust store, the system's certificates do."),
        password("ssl.truststore.password").dynamic().per_listener()
            .help("Opens that file."),
        password("ssl.truststore.certificates").dynamic().per_listener()
            .help("Those certificates themselves, in PEM, instead of a file."),
        string("ssl.truststore.type").or("JKS").dynamic().per_listener()
            .help("As `ssl.keystore.type`."),
        string("ssl.client.auth").or("none").one_of(&["required", "requested", "none"]).dynamic().per_listener()
            .help("Whether a caller must or may show a certificate. A `SASL_SSL` listener goes only by a value of its own."),
        string("ssl.principal.mapping.rules").or("DEFAULT").per_listener()
            .help("Turns a certificate's subject into a user's name: a list of `RULE:pattern/replacement/[L or U]` and `DEFAULT`."),
        string("ssl.endpoint.identification.algorithm").or("https").dynamic().per_listener()
            .help("With `https`, another node's certificate must name the host that was called. Empty turns that off."),
        list("ssl.enabled.protocols").or("TLSv1.2,TLSv1.3").dynamic().per_listener()
            .help("The versions to offer. Those before `TLSv1.2` never are."),
        string("ssl.protocol").or("TLSv1.3").dynamic().per_listener()
            .help("`TLSv1.2` leaves 1.3 out, unless `ssl.enabled.protocols` is set."),
        list("ssl.cipher.suites").or("").dynamic().per_listener()
            .help("The suites to offer, best first. Only those with AES-GCM or ChaCha20, and in TLS 1.2 with ECDHE, ever are."),
        string("ssl.keymanager.algorithm").or("SunX509").dynamic().per_listener()
            .help("`SunX509` or `PKIX`, which do the same here."),
        string("ssl.trustmanager.algorithm").or("PKIX").dynamic().per_listener()
            .help("`PKIX` or `SunX509`, which do the same here."),
        string("ssl.provider").dynamic().per_listener()
            .help("Only `SunJSSE` is accepted, and changes nothing."),
        boolean("ssl.allow.dn.changes").or("false").per_listener()
            .help("Whether a running node takes a new certificate that has another subject."),
        boolean("ssl.allow.san.changes").or("false").per_listener()
            .help("Whether a running node takes a new certificate that lacks one of the old one's alternative names."),
        int("ssl.handshake.timeout.ms").or("10000").at_least(1).per_listener().unlisted()
            .help("How long a caller has to get the first answer of its handshake, and again to finish."),
    ]},
    Section { title: "Secrets from elsewhere", effect: Honoured, help: "", rows: &[
        list("config.providers").or("").dynamic()
            .help("The names of providers that fill in `${name:path:key}` in other values, at start. See [TLS](tls.md#secrets-outside-the-file)."),
    ]},
    Section { title: "Java's TLS", effect: Refused, help: "", rows: &[
        string("security.providers")
            .help("the broker cannot load Java classes"),
        class("ssl.engine.factory.class").dynamic()
            .help("the broker cannot load Java classes"),
    ]},
    Section { title: "Java's random numbers", effect: Ignored, help: "random numbers come from the TLS library, which the kernel seeds", rows: &[
        string("ssl.secure.random.implementation").dynamic(),
    ]},
];
