//! The broker settings that promise safety, security or a topology that the broker cannot give.

use crate::config::setting::Effect::Refused;
use crate::config::setting::{Section, boolean, class};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Refused", effect: Refused, help: "", rows: &[
        class("principal.builder.class").or("org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder").dynamic()
            .help("the broker cannot load Java classes"),
        class("create.topic.policy.class.name")
            .help("the broker cannot load Java classes, so the policy would not be enforced"),
        class("alter.config.policy.class.name")
            .help("the broker cannot load Java classes, so the policy would not be enforced"),
        class("client.quota.callback.class")
            .help("the broker cannot load Java classes"),
        boolean("remote.log.storage.system.enable").or("false")
            .help("remote storage is not built yet"),
    ]},
];
