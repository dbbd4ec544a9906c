//! The rules, one by one, and the table against a search of every ACL.

use std::time::{Duration, Instant};

use protocol::messages::create_acls::AclCreation;
use protocol::messages::delete_acls::DeleteAclsFilter;
use security::Principal;

use super::Operation::*;
use super::Resource::{Group, Topic};
use super::binding::{PatternType, Permission, ResourceType};
use super::*;

/// For alice, from anywhere. A name that ends in `~` is a prefix.
fn allow(operation: Operation, name: &str) -> Acl {
    let prefix = name.strip_suffix('~');
    Acl {
        resource_type: ResourceType::Topic,
        pattern_type: prefix.map_or(PatternType::Literal, |_| PatternType::Prefixed),
        name: prefix.unwrap_or(name).into(),
        principal: "User:alice".into(),
        host: "*".into(),
        operation,
        permission: Permission::Allow,
    }
}

fn deny(operation: Operation, name: &str) -> Acl {
    Acl { permission: Permission::Deny, ..allow(operation, name) }
}

fn of(principal: &str, acl: Acl) -> Acl {
    Acl { principal: principal.into(), ..acl }
}

fn table(list: &[Acl]) -> Acls {
    let mut acls = Acls::default();
    list.iter().for_each(|acl| acls.insert(acl));
    acls
}

fn alice() -> Subject {
    Subject { principal: Principal::user("alice"), address: [10, 1, 2, 3].into() }
}

fn may(list: &[Acl], operation: Operation, resource: Resource<'_>) -> bool {
    Policy::default().permitted(&table(list), &alice(), resource).contains(operation)
}

#[test]
fn an_acl_bears_on_its_own_type_name_and_principal() {
    let list = [allow(Read, "a"), allow(Read, "b-~"), of("User:bob", allow(Read, "*"))];
    let names = ["a", "ab", "b", "b-", "b-1", "*"];
    let expected = [true, false, false, true, true, false];
    assert_eq!(names.map(|name| may(&list, Read, Topic(name))), expected);
    assert!(!may(&list, Read, Group("a")) && !may(&list, Write, Topic("a")));
    assert!(may(&[of("User:*", allow(All, "*"))], Alter, Topic("a")));
    assert!(!may(&[allow(All, "*~"), of("Group:alice", allow(All, "a"))], Read, Topic("a")));
}

#[test]
fn a_denial_wins_and_implies_nothing() {
    let list = [allow(All, "ab"), of("User:*", deny(Read, "a~"))];
    assert_eq!([Read, Describe].map(|it| may(&list, it, Topic("ab"))), [false, true]);
    let list = [allow(Read, "a"), deny(Describe, "*")];
    assert_eq!([Read, Describe].map(|it| may(&list, it, Topic("a"))), [true, false]);
    assert!(!may(&[allow(Read, "a"), deny(All, "a")], Read, Topic("a")));
}

#[test]
fn some_operations_imply_describing() {
    let gives = |held, wanted| may(&[allow(held, "a")], wanted, Topic("a"));
    assert!([Read, Write, Delete, Alter].into_iter().all(|held| gives(held, Describe)));
    assert!(!gives(Create, Describe) && !gives(AlterConfigs, Describe));
    assert!(gives(AlterConfigs, DescribeConfigs) && !gives(Alter, DescribeConfigs));
}

#[test]
fn a_host_is_an_address_or_a_range() {
    for (host, address, is_covered) in [
        ("10.1.2.3", "10.1.2.3", true),
        ("10.1.2.3", "10.1.2.30", false),
        ("10.1.2.9/23", "10.1.3.255", true),
        ("10.1.2.0/24", "10.1.3.0", false),
        ("0.0.0.0/0", "200.0.0.1", true),
        ("0.0.0.0/0", "::1", false),
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("fe80:0:0:0:0:0:0:1%2", "fe80::1", true),
        ("2001:db8::/32", "2001:db8:1::1", true),
        ("2001:db8::/32", "2001:db9::1", false),
        ("localhost", "127.0.0.1", false),
    ] {
        let acls = table(&[Acl { host: host.into(), ..allow(Read, "a") }]);
        let subject = Subject { address: address.parse().unwrap(), ..alice() };
        let permitted = Policy::default().permitted(&acls, &subject, Topic("a"));
        assert_eq!(permitted.contains(Read), is_covered, "{host} and {address}");
    }
}

#[test]
fn a_super_user_cannot_be_denied() {
    let policy = Policy { super_users: ["User:alice".into()].into(), ..Policy::default() };
    assert_eq!(policy.permitted(&table(&[deny(All, "*")]), &alice(), Topic("a")), Operations::ALL);
}

#[test]
fn an_open_default_ends_where_anybody_has_an_acl() {
    let policy = Policy { is_open_by_default: true, ..Policy::default() };
    let acls = table(&[of("User:bob", deny(Write, "a~"))]);
    let permitted = [Topic("ab"), Topic("b"), Group("ab")];
    let permitted = permitted.map(|it| policy.permitted(&acls, &alice(), it));
    assert_eq!(permitted, [Operations::NONE, Operations::ALL, Operations::ALL]);
}

#[test]
fn a_writer_of_some_topic_has_a_grant_that_is_not_wholly_denied() {
    let writes = |list: &[Acl]| Policy::default().may_write_some_topic(&table(list), &alice());
    assert!(writes(&[allow(Write, "a")]) && writes(&[allow(All, "*"), deny(Write, "a~")]));
    assert!(writes(&[allow(Write, "a~"), deny(Write, "a"), deny(Write, "ab~")]));
    assert!(!writes(&[allow(Write, "ab~"), deny(All, "a~")]));
    assert!(!writes(&[allow(Write, "a"), deny(Write, "a"), allow(Read, "b")]));
    assert!(!writes(&[allow(Write, "a"), deny(Write, "*")]));
}

#[test]
fn the_table_finds_what_a_search_of_every_acl_finds() {
    let mut random = fastrand::Rng::with_seed(1);
    let name = |random: &mut fastrand::Rng| -> String {
        (0..random.usize(1..5)).filter_map(|_| random.choice(['a', 'b', 'é', 'ê', '*'])).collect()
    };
    let (mut acls, mut list) = (Acls::default(), Vec::new());
    for _ in 0..2000 {
        let acl = allow(Read, &(name(&mut random) + if random.bool() { "~" } else { "" }));
        list.retain(|it| *it != acl);
        if random.u8(..3) == 0 {
            acls.insert(&acl);
            list.push(acl);
        } else {
            acls.remove(&acl);
        }
        let name = name(&mut random);
        let covers = |acl: &&Acl| match acl.pattern_type {
            PatternType::Literal => acl.name == name || acl.name == "*",
            PatternType::Prefixed => name.starts_with(&*acl.name),
        };
        let expected = std::collections::BTreeSet::from_iter(list.iter().filter(covers));
        assert_eq!(expected, acls.covering("User:alice", Topic(&name)).collect(), "{name}");
        assert_eq!((acls.mention(Topic(&name)), acls.len()), (!expected.is_empty(), list.len()));
    }
    assert_eq!(acls, table(&list));
    list.iter().for_each(|acl| acls.remove(acl));
    assert_eq!(acls, Acls::default());
}

#[test]
fn only_the_filter_that_matches_follows_patterns() {
    let acls = table(&[allow(Read, "ab"), allow(Read, "a~"), allow(Read, "ab~"), allow(All, "*")]);
    let count = |pattern_type_filter, operation| {
        let filter = Filter::try_from(&DeleteAclsFilter {
            resource_type_filter: 1,
            resource_name_filter: Some("ab".into()),
            pattern_type_filter,
            principal_filter: Some("User:alice".into()),
            host_filter: None,
            operation,
            permission_type: 1,
        })?;
        Ok(acls.candidates(&filter).filter(|acl| filter.matches(acl)).count())
    };
    assert_eq!([1, 2, 3, 4].map(|it| count(it, 1)), [2, 4, 1, 1].map(Ok::<_, Invalid>));
    assert_eq!(count(2, Read as i8), Ok(3));
    assert!(count(0, 1).is_err());
}

#[test]
fn a_bad_acl_is_refused_with_its_fault() {
    let good = AclCreation {
        resource_type: 2,
        resource_name: "a".into(),
        resource_pattern_type: 3,
        principal: "User:alice".into(),
        host: "*".into(),
        operation: 3,
        permission_type: 3,
    };
    assert_eq!(Acl::try_from(&good), Ok(allow(Read, "a")));
    let fault = |edit: fn(&mut AclCreation)| {
        let mut wanted = good.clone();
        edit(&mut wanted);
        Acl::try_from(&wanted).unwrap_err()
    };
    assert_eq!(fault(|it| it.resource_name = "".into()), Invalid::EmptyName);
    assert_eq!(fault(|it| it.resource_type = 4), Invalid::ClusterName);
    assert_eq!(fault(|it| it.principal = "alice".into()), Invalid::Principal);
    assert_eq!(fault(|it| it.host = "10.0.0.0/33".into()), Invalid::Host);
    assert_eq!(fault(|it| it.operation = 1).to_string(), "1 cannot be an ACL's operation");
}

#[test]
fn remembered_decisions_are_few_and_end_with_any_change() {
    let (decisions, mut acls) = (Decisions::new(alice()), table(&[allow(Read, "*")]));
    let reads = |acls: &Acls, resource: Resource<'_>| {
        decisions.permitted(&Policy::default(), acls, resource).contains(Read)
    };
    assert!((0..1000).all(|number| reads(&acls, Topic(&number.to_string()))));
    assert!(reads(&acls, Topic("a")) && !reads(&acls, Group("a")));
    acls.insert(&deny(Read, "a"));
    assert!(!reads(&acls, Topic("a")));
    assert!((0..1000).all(|number| reads(&acls, Topic(&number.to_string()))));
    assert!(decisions.known.borrow().1.iter().all(|known| known.len() <= decisions::NAMES_MAX));
}

#[test]
fn denials_beyond_the_rate_are_counted() {
    let (audit, start) = (Audit::default(), Instant::now());
    assert_eq!((0..80).filter_map(|_| audit.take_line(start)).count(), 50);
    let later = start + Duration::from_secs(1);
    assert_eq!([audit.take_line(later), audit.take_line(later)], [Some(30), Some(0)]);
}
