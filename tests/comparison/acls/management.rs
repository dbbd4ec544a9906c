//! Creating, describing and deleting ACLs, and what a set of them allows.

use protocol::messages::describe_acls::DescribeAclsRequest;
use protocol::messages::init_producer_id::InitProducerIdRequest;

use super::*;
use crate::requests;

const MATCH: i8 = 2;
const USER: i8 = 7;

pub fn filters(side: &mut Side) {
    let acls = [
        allow(READ, TOPIC, "a-b"),
        allow(ALL, TOPIC, "a-"),
        deny(WRITE, TOPIC, "*"),
        allow(READ, GROUP, "a-b"),
        allow(DESCRIBE, USER, "User:bob"),
        AclCreation {
            principal: "User:*".into(),
            host: "10.0.0.0/8".into(),
            ..allow(READ, TOPIC, "a-b")
        },
    ];
    grant(side, &acls);
    side.switch_to("admin");
    side.ask_all("again", &CreateAclsRequest { creations: acls.into() });
    let named = |name: &str, pattern_type_filter| DeleteAclsFilter {
        resource_name_filter: Some(name.into()),
        pattern_type_filter,
        ..any_acl()
    };
    let filters = [
        any_acl(),
        named("a-b", ANY),
        named("a-b", MATCH),
        named("a-", LITERAL),
        named("a-", PREFIXED),
        named("*", MATCH),
        named("", ANY),
        DeleteAclsFilter { pattern_type_filter: MATCH, ..any_acl() },
        DeleteAclsFilter { pattern_type_filter: PREFIXED, ..any_acl() },
        DeleteAclsFilter { resource_type_filter: GROUP, ..any_acl() },
        DeleteAclsFilter { principal_filter: Some("User:*".into()), ..any_acl() },
        DeleteAclsFilter { host_filter: Some("10.0.0.1".into()), ..any_acl() },
        DeleteAclsFilter { host_filter: Some("*".into()), operation: READ, ..any_acl() },
        DeleteAclsFilter { permission_type: DENY, ..any_acl() },
    ];
    for (place, filter) in filters.into_iter().enumerate() {
        side.ask_all(&format!("filter {place}"), &describe(filter));
    }
    let filters = vec![named("a-b", LITERAL), named("none", ANY), named("a-b", MATCH)];
    side.ask_latest("delete", &DeleteAclsRequest { filters });
    side.settle();
    side.ask_latest("what is left", &describe(any_acl()));
}

pub fn bad_acls(side: &mut Side) {
    let good = || allow(READ, TOPIC, "a");
    let hosts =
        ["", "a.example", "::1", "10.0.0.1/33", "10.0.0/8", "a/8", "10.1.2.3/8", "::/0", "::/129"];
    let mut creations = Vec::from(hosts.map(|host| AclCreation { host: host.into(), ..good() }));
    creations.extend([
        allow(READ, TOPIC, ""),
        allow(READ, CLUSTER, "*"),
        allow(IDEMPOTENT_WRITE, GROUP, "a"),
        AclCreation { principal: "alice".into(), ..good() },
        AclCreation { principal: "Role:".into(), ..good() },
    ]);
    side.ask_latest("some are bad", &CreateAclsRequest { creations });

    let results = side.call(&CreateAclsRequest { creations: vec![allow(ANY, TOPIC, "a")] }).results;
    let codes = [ErrorCode::UNKNOWN_SERVER_ERROR, ErrorCode::INVALID_REQUEST];
    side.differs("any operation", results[0].error_code, codes);
    let unknown = describe(DeleteAclsFilter { operation: 0, ..any_acl() });
    let received = side.client.try_call(3, &unknown);
    let code = side.unless_closed(received).map(|response| response.error_code);
    side.differs("an unknown operation", code, [None, Some(ErrorCode::INVALID_REQUEST)]);
}

/// Each set of ACLs is judged by the authorized operations of a topic, and by InitProducerId.
pub fn rules(side: &mut Side) {
    side.create("rule-a", 1, &[]);
    let own_address = side.client.stream().local_addr().unwrap().ip().to_string();
    let from = |host: &str, acl| AclCreation { host: host.into(), ..acl };
    let of = |principal: &str, acl| AclCreation { principal: principal.into(), ..acl };
    let all = || allow(ALL, TOPIC, "rule-a");
    let cases = [
        vec![allow(WRITE, TOPIC, "*"), deny(WRITE, TOPIC, "rule-"), allow(11, TOPIC, "rule-")],
        vec![all(), of("User:*", deny(READ, TOPIC, "*"))],
        vec![all(), deny(ALL, TOPIC, "rule-")],
        vec![of("User:*", all()), of("User:bob", deny(ALL, TOPIC, "*"))],
        vec![of("Role:alice", all()), of("User:Alice", all())],
        vec![from(&own_address, all()), from("10.0.0.1", deny(ALL, TOPIC, "*"))],
        vec![from("127.0.0.0/8", allow(READ, TOPIC, "rule-a")), from("localhost", all())],
        vec![
            all(),
            from("0.0.0.0/0", deny(READ, TOPIC, "*")),
            from("::/0", deny(WRITE, TOPIC, "*")),
        ],
    ];
    let mut request = requests::metadata(&["rule-a"]);
    request.include_topic_authorized_operations = true;
    let init = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    for (place, acls) in cases.iter().enumerate() {
        grant(side, acls);
        side.ask_latest(&format!("case {place}"), &request);
        side.ask_latest(&format!("case {place}: producer id"), &init);
    }
}

pub fn describe(filter: DeleteAclsFilter) -> DescribeAclsRequest {
    DescribeAclsRequest {
        resource_type_filter: filter.resource_type_filter,
        resource_name_filter: filter.resource_name_filter,
        pattern_type_filter: filter.pattern_type_filter,
        principal_filter: filter.principal_filter,
        host_filter: filter.host_filter,
        operation: filter.operation,
        permission_type: filter.permission_type,
    }
}

/// For the brokers that have no authorizer.
pub fn disabled(side: &mut Side) {
    side.ask_all("describe", &describe(any_acl()));
    side.ask_all("create", &CreateAclsRequest { creations: vec![allow(READ, TOPIC, "a")] });
    side.ask_all("delete", &DeleteAclsRequest { filters: vec![any_acl()] });
}
