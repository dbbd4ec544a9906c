//! The settings that turn ACLs on.

use protocol::Str;

use super::Settings;
use super::sources::{ConfigError, Given};
use super::value::quoted;
use crate::acl::Policy;

const CLASS: &str = "authorizer.class.name";
const SUPER_USERS: &str = "super.users";

/// Kafka's own, of KRaft and then of ZooKeeper. They all decide alike.
const CLASSES: [&str; 3] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
    "kafka.security.auth.SimpleAclAuthorizer",
];

pub(super) fn read(given: &Given, settings: &Settings) -> Result<Option<Policy>, ConfigError> {
    match given.get(CLASS).text() {
        None | Some("") => return Ok(None),
        Some(class) if CLASSES.contains(&class) => {}
        Some(class) => {
            let problem = format!("{} is unknown; use {}", quoted(class), CLASSES[0]);
            return Err(given.error(CLASS, problem));
        }
    }
    // Not commas, which a certificate's name has.
    let listed = given.get(SUPER_USERS).text().unwrap_or_default().split(';');
    let super_users =
        listed.map(str::trim).filter(|user| !user.is_empty()).map(Str::from).collect();
    let is_open_by_default = given.get("allow.everyone.if.no.acl.found").boolean();
    let policy = Policy { super_users, is_open_by_default };

    if let Some(user) = policy.super_users.iter().find(|user| !user.contains(':')) {
        let problem = format!("{} is not a principal, like User:alice", quoted(user));
        return Err(given.error(SUPER_USERS, problem));
    }
    let is_among_voters =
        settings.is_controller && settings.zookeeper.is_none() && !settings.is_lone_voter();
    if is_among_voters && policy.super_users.is_empty() {
        let problem = "must name the controllers' principals, which talk before any ACL is known";
        return Err(given.error(SUPER_USERS, problem));
    }
    Ok(Some(policy))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(lines: &[&str]) -> Result<Option<Policy>, String> {
        let overrides = Vec::from_iter(lines.iter().map(ToString::to_string));
        let loaded = Settings::load(None, &overrides, []);
        loaded.map(|(settings, _)| settings.authorizer).map_err(|error| error.to_string())
    }

    #[test]
    fn each_of_kafkas_authorizers_turns_acls_on() {
        assert_eq!(policy(&["super.users=User:a"]), Ok(None));
        for class in CLASSES {
            let found =
                policy(&[&format!("{CLASS}={class}"), "super.users=User:a; User:CN=b,O=c;"]);
            let super_users = ["User:a".into(), "User:CN=b,O=c".into()].into();
            assert_eq!(found, Ok(Some(Policy { super_users, is_open_by_default: false })));
        }
    }

    #[test]
    fn settings_that_cannot_work_stop_the_start() {
        let on = format!("{CLASS}={}", CLASSES[0]);
        assert!(policy(&["authorizer.class.name=a.B"]).unwrap_err().contains(CLASS));
        assert!(policy(&[&on, "super.users=alice"]).unwrap_err().contains("'alice'"));
        let voter = [
            &on,
            "node.id=1",
            "listeners=PLAINTEXT://a:1,CONTROLLER://a:2",
            "controller.listener.names=CONTROLLER",
            "controller.quorum.voters=1@a:2,2@b:2,3@c:2",
        ];
        assert!(policy(&voter).unwrap_err().contains("the controllers' principals"));
    }
}
