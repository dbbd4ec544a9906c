//! The settings of access control.

use crate::config::setting::Effect::Honoured;
use crate::config::setting::{Section, boolean, string};

pub(super) const SECTIONS: &[Section] = &[
    Section { title: "Access control", effect: Honoured, help: "", rows: &[
        string("authorizer.class.name").or("")
            .help("Turns ACLs on: `org.apache.kafka.metadata.authorizer.StandardAuthorizer`, or either of Kafka's authorizers for ZooKeeper."),
        string("super.users").unlisted()
            .help("Principals that no ACL restricts, parted by semicolons: `User:admin;User:broker`."),
        boolean("allow.everyone.if.no.acl.found").or("false").unlisted()
            .help("Whether anyone may do anything to a resource on which no ACL bears."),
    ]},
];
