//! Which ACLs a request to describe or delete them means.

use protocol::Str;
use protocol::messages::delete_acls::DeleteAclsFilter;

use super::binding::{PatternType, Permission, ResourceType};
use super::{Acl, Invalid, Operation};

const ANY: i8 = 1;
/// As a pattern type: every ACL that bears on the name, also by a prefix or the wildcard.
const MATCH: i8 = 2;

/// `None` is any. All but the name are compared as they are: `All` does not stand for `Read` here,
/// nor `User:*` for a user.
pub(crate) struct Filter {
    resource_type: Option<ResourceType>,
    pattern_type: Option<PatternType>,
    name: Option<Str>,
    follows_patterns: bool,
    pub(super) principal: Option<Str>,
    host: Option<Str>,
    operation: Option<Operation>,
    permission: Option<Permission>,
}

impl Filter {
    pub fn matches(&self, acl: &Acl) -> bool {
        let is_named = |name: &Str| match acl.pattern_type {
            PatternType::Prefixed if self.follows_patterns => name.starts_with(&*acl.name),
            _ => acl.name == *name || self.follows_patterns && acl.name == "*",
        };
        self.resource_type.is_none_or(|it| it == acl.resource_type)
            && self.pattern_type.is_none_or(|it| it == acl.pattern_type)
            && self.name.as_ref().is_none_or(is_named)
            && self.principal.as_ref().is_none_or(|it| *it == acl.principal)
            && self.host.as_ref().is_none_or(|it| *it == acl.host)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
    }
}

impl TryFrom<&DeleteAclsFilter> for Filter {
    type Error = Invalid;

    fn try_from(filter: &DeleteAclsFilter) -> Result<Self, Invalid> {
        let follows_patterns = filter.pattern_type_filter == MATCH;
        Ok(Self {
            resource_type: unless_any(filter.resource_type_filter)?,
            pattern_type: unless_any(if follows_patterns {
                ANY
            } else {
                filter.pattern_type_filter
            })?,
            name: filter.resource_name_filter.clone(),
            follows_patterns,
            principal: filter.principal_filter.clone(),
            host: filter.host_filter.clone(),
            operation: unless_any(filter.operation)?,
            permission: unless_any(filter.permission_type)?,
        })
    }
}

fn unless_any<T: TryFrom<i8, Error = Invalid>>(code: i8) -> Result<Option<T>, Invalid> {
    (code != ANY).then(|| code.try_into()).transpose()
}
