//! The broker settings that promise safety, security or a topology that the broker cannot give.

use super::{INT_MAX, LONG_MAX};
use crate::config::setting::Effect::Refused;
use crate::config::setting::{Section, boolean, class, int, list, long, string};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Refused", effect: Refused, help: "", rows: &[
        string("authorizer.class.name").or("")
            .help("access control is not built yet"),
        class("principal.builder.class").or("org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder").dynamic()
            .help("the broker cannot load Java classes"),
        class("create.topic.policy.class.name")
            .help("the broker cannot load Java classes, so the policy would not be enforced"),
        class("alter.config.policy.class.name")
            .help("the broker cannot load Java classes, so the policy would not be enforced"),
        class("client.quota.callback.class")
            .help("quotas are not built yet"),
        long("quota.consumer.default").or(LONG_MAX).unlisted()
            .help("quotas are not built yet"),
        long("quota.producer.default").or(LONG_MAX).unlisted()
            .help("quotas are not built yet"),
        int("max.connection.creation.rate").or(INT_MAX).at_least(0).dynamic()
            .help("connection quotas are not built yet"),
        int("max.connections.per.ip").or(INT_MAX).at_least(0).dynamic()
            .help("connection quotas are not built yet"),
        string("max.connections.per.ip.overrides").or("").dynamic()
            .help("connection quotas are not built yet"),
        string("security.inter.broker.protocol").or("PLAINTEXT").one_of(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])
            .help("TLS and SASL are not built yet"),
        list("config.providers").or("").dynamic()
            .help("the broker cannot load Java classes, so placeholders in values would not be filled in"),
        boolean("remote.log.storage.system.enable").or("false")
            .help("remote storage is not built yet"),
    ]},
];
