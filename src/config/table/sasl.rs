//! The broker settings of SASL logins.

use crate::config::setting::Effect::{Honoured, Ignored, Refused};
use crate::config::setting::{Section, boolean, class, double, int, list, long, password, short, string};
use crate::config::value::Check::OneOfAnyCase;

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "SASL", effect: Honoured, help: "Only Kafka's own classes are accepted, whose work is built in, and not those for unsigned tokens or assertions.", rows: &[
        list("sasl.enabled.mechanisms").or("GSSAPI").dynamic().per_listener()
            .help("Any of `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` and `OAUTHBEARER`. A SASL listener does not start with the default."),
        password("sasl.jaas.config").dynamic().per_listener()
            .help("As `listener.name.<listener>.<mechanism>.sasl.jaas.config`: PLAIN's users, and this node's own login. Without it, the `KafkaServer` section of the JAAS file that `KAFKA_OPTS` names."),
        string("sasl.mechanism.inter.broker.protocol").or("GSSAPI").dynamic()
            .help("How this broker logs in on the inter-broker listener."),
        string("sasl.mechanism.controller.protocol").or("GSSAPI")
            .help("How this node logs in on the controller listener."),
        password("sasl.scram.bootstrap.users").unlisted()
            .help("The SCRAM users that a new cluster begins with, as `SCRAM-SHA-256=[name=a,password=b];...`. Give it to every controller."),
        long("connections.max.reauth.ms").or("0").per_listener()
            .help("How soon a client must log in again on its connection. 0 is never, or when its token expires."),
        int("connection.failed.authentication.delay.ms").or("100").at_least(0)
            .help("How long the answer to a failed login is held back."),
        int("sasl.server.max.receive.size").or("524288").at_least(0).per_listener()
            .help("The largest request before a login has ended. Without OAUTHBEARER, 16 KiB at the most."),
        int("sasl.server.login.timeout.ms").or("10000").at_least(1).unlisted()
            .help("How long a connection may take to log in."),
        class("sasl.server.callback.handler.class").per_listener(),
        class("sasl.client.callback.handler.class").per_listener(),
        class("sasl.login.callback.handler.class").per_listener(),
        class("sasl.login.class").per_listener(),
        class("sasl.oauthbearer.jwt.retriever.class").or("org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever").per_listener(),
        class("sasl.oauthbearer.jwt.validator.class").or("org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator").per_listener(),
        string("sasl.oauthbearer.jwks.endpoint.url").per_listener()
            .help("The keys that sign tokens: a `file:`, `http:` or `https:` URL."),
        long("sasl.oauthbearer.jwks.endpoint.refresh.ms").or("3600000").per_listener()
            .help("How often the keys are fetched again. A file is read every 5 s, and a token with an unknown key hastens a fetch."),
        string("sasl.oauthbearer.expected.issuer").per_listener()
            .help("What a token's `iss` must be."),
        list("sasl.oauthbearer.expected.audience").or("").per_listener()
            .help("A token's `aud` must have one of these."),
        boolean("sasl.oauthbearer.allow.unverified.issuer").or("false").per_listener()
            .help("Whether the expected issuer may be left out."),
        boolean("sasl.oauthbearer.allow.unverified.audience").or("false").per_listener()
            .help("Whether the expected audience may be left out."),
        string("sasl.oauthbearer.sub.claim.name").or("sub").per_listener()
            .help("The claim that names the user."),
        int("sasl.oauthbearer.clock.skew.seconds").or("30").per_listener()
            .help("The leeway for a token's `exp` and `nbf`."),
        string("sasl.oauthbearer.token.endpoint.url").per_listener()
            .help("Where this node gets its own token: a `file:` URL, or a token endpoint."),
        string("sasl.oauthbearer.client.credentials.client.id").per_listener()
            .help("For the token endpoint. It wins over the login's `clientId`."),
        password("sasl.oauthbearer.client.credentials.client.secret").per_listener()
            .help("For the token endpoint. It wins over the login's `clientSecret`."),
        string("sasl.oauthbearer.scope").per_listener()
            .help("For the token endpoint. It wins over the login's `scope`."),
        boolean("sasl.oauthbearer.header.urlencode").or("false").unlisted().per_listener()
            .help("Whether the client's id and secret are URL-encoded for the token endpoint."),
        int("sasl.login.connect.timeout.ms").per_listener()
            .help("A request for keys or a token may take this and `sasl.login.read.timeout.ms` together. Each is 10 s if left out."),
        int("sasl.login.read.timeout.ms").per_listener()
            .help("It is added to `sasl.login.connect.timeout.ms`."),
    ]},
    Section { title: "Refused for SASL", effect: Refused, help: "a node gets its token by a client secret or from a file, and not by an assertion", rows: &[
        string("sasl.oauthbearer.assertion.file"),
        string("sasl.oauthbearer.assertion.private.key.file"),
    ]},
    Section { title: "Assertions", effect: Ignored, help: "the broker makes no OAuth assertions", rows: &[
        string("sasl.oauthbearer.assertion.algorithm").or("RS256").check(OneOfAnyCase(&["es256", "rs256"])),
        string("sasl.oauthbearer.assertion.claim.aud"),
        int("sasl.oauthbearer.assertion.claim.exp.seconds").or("300").between(0, 86_400),
        string("sasl.oauthbearer.assertion.claim.iss"),
        boolean("sasl.oauthbearer.assertion.claim.jti.include").or("false"),
        int("sasl.oauthbearer.assertion.claim.nbf.seconds").or("60").between(0, 3600),
        string("sasl.oauthbearer.assertion.claim.sub"),
        password("sasl.oauthbearer.assertion.private.key.passphrase"),
        string("sasl.oauthbearer.assertion.template.file"),
    ]},
    Section { title: "Scopes", effect: Ignored, help: "nothing is decided by a token's scope", rows: &[
        string("sasl.oauthbearer.scope.claim.name").or("scope"),
    ]},
    Section { title: "Renewal of tokens and keys", effect: Ignored, help: "a token is renewed halfway through its life, and a failed fetch is tried again every 5 s", rows: &[
        short("sasl.login.refresh.buffer.seconds").or("300").dynamic(),
        short("sasl.login.refresh.min.period.seconds").or("60").dynamic(),
        double("sasl.login.refresh.window.factor").or("0.8").dynamic(),
        double("sasl.login.refresh.window.jitter").or("0.05").dynamic(),
        long("sasl.login.retry.backoff.max.ms").or("10000"),
        long("sasl.login.retry.backoff.ms").or("100"),
        long("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms").or("10000"),
        long("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms").or("100"),
    ]},
    Section { title: "Kerberos", effect: Ignored, help: "GSSAPI is not supported", rows: &[
        string("sasl.kerberos.kinit.cmd").or("/usr/bin/kinit").dynamic(),
        long("sasl.kerberos.min.time.before.relogin").or("60000").dynamic(),
        list("sasl.kerberos.principal.to.local.rules").or("DEFAULT").dynamic(),
        string("sasl.kerberos.service.name").dynamic(),
        double("sasl.kerberos.ticket.renew.jitter").or("0.05").dynamic(),
        double("sasl.kerberos.ticket.renew.window.factor").or("0.8").dynamic(),
    ]},
    Section { title: "Delegation tokens", effect: Ignored, help: "the broker neither makes nor accepts delegation tokens", rows: &[
        long("delegation.token.expiry.check.interval.ms").or("3600000").at_least(1),
        long("delegation.token.expiry.time.ms").or("86400000").at_least(1),
        long("delegation.token.max.lifetime.ms").or("604800000").at_least(1),
        password("delegation.token.secret.key"),
    ]},
];
