//! CreateAcls and DeleteAcls.

use std::collections::BTreeSet;

use protocol::ErrorCode;
use protocol::messages::create_acls::{
    AclCreation, AclCreationResult, CreateAclsRequest, CreateAclsResponse,
};
use protocol::messages::delete_acls::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl, DeleteAclsRequest, DeleteAclsResponse,
};

use super::Decision;
use super::refusal::{Outcome, Refusal, check_batch};
use crate::acl::{Acl, Filter, Invalid};
use crate::metadata::{Image, Record};

/// Every node holds them all.
const ACLS_MAX: usize = 100_000;
/// For the resource's name, the principal and the host together.
const ACL_BYTES_MAX: usize = 2048;
/// For one request, as in Kafka.
const DELETIONS_MAX: usize = 10_000;
/// How often one request may have a filter tried on an ACL, since the controller does nothing else
/// meanwhile.
const COMPARISONS_MAX: usize = 100 * ACLS_MAX;

pub(super) fn create(image: &Image, request: &CreateAclsRequest) -> Decision<CreateAclsResponse> {
    if let Err(refusal) = check_batch(request.creations.len(), "ACLs") {
        return Decision::reply(refused_creation(request, &refusal));
    }
    let (mut acls, mut records) = (image.acls().clone(), Vec::new());
    let mut create = |wanted: &AclCreation| {
        let acl = Acl::try_from(wanted)?;
        let beyond = |message: String| Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
        if acls.contains(&acl) {
            return Ok(());
        } else if acl.name.len() + acl.principal.len() + acl.host.len() > ACL_BYTES_MAX {
            return beyond(format!("An ACL may have at most {ACL_BYTES_MAX} bytes of text."));
        } else if acls.len() >= ACLS_MAX {
            return beyond(format!("A cluster may have at most {ACLS_MAX} ACLs."));
        }
        acls.insert(&acl);
        records.push(Record::Acl(acl));
        Ok(())
    };
    let results = request.creations.iter().map(|wanted| created(create(wanted))).collect();
    Decision { records, reply: CreateAclsResponse { results, throttle_time_ms: 0 } }
}

/// Each filter lists what it matches in the ACLs as they were before the request.
pub(super) fn delete(image: &Image, request: &DeleteAclsRequest) -> Decision<DeleteAclsResponse> {
    let refused = |refusal| Decision::reply(refused_deletion(request, &refusal));
    if let Err(refusal) = check_batch(request.filters.len(), "filters") {
        return refused(refusal);
    }
    let filters = Vec::from_iter(request.filters.iter().map(Filter::try_from));
    let (mut doomed, mut filter_results) = (BTreeSet::new(), Vec::new());
    let (mut comparisons, mut deletions) = (0, 0);
    for filter in &filters {
        let found = filter.as_ref().map_err(|&invalid| invalid.into()).map(|filter| {
            let candidates = image.acls().candidates(filter).inspect(|_| comparisons += 1);
            Vec::from_iter(candidates.filter(|acl| filter.matches(acl)))
        });
        deletions += found.as_ref().map_or(0, Vec::len);
        if deletions > DELETIONS_MAX {
            let message = format!("One request may delete at most {DELETIONS_MAX} ACLs.");
            return refused(Refusal::invalid_request(message));
        } else if comparisons > COMPARISONS_MAX {
            let message = "There are too many filters that name no principal.";
            return refused(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
        }
        doomed.extend(found.iter().flatten().copied());
        filter_results.push(deleted(found));
    }
    let records = doomed.into_iter().cloned().map(Record::RemoveAcl).collect();
    Decision { records, reply: DeleteAclsResponse { filter_results, throttle_time_ms: 0 } }
}

pub(super) fn refused_creation(
    request: &CreateAclsRequest,
    refusal: &Refusal,
) -> CreateAclsResponse {
    let results = vec![created(Err(refusal.clone())); request.creations.len()];
    CreateAclsResponse { results, throttle_time_ms: 0 }
}

pub(super) fn refused_deletion(
    request: &DeleteAclsRequest,
    refusal: &Refusal,
) -> DeleteAclsResponse {
    let filter_results = vec![deleted(Err(refusal.clone())); request.filters.len()];
    DeleteAclsResponse { filter_results, throttle_time_ms: 0 }
}

fn created(outcome: Outcome) -> AclCreationResult {
    let failed = |it: Refusal| AclCreationResult { error_code: it.code, error_message: it.message };
    outcome.err().map(failed).unwrap_or_default()
}

fn deleted(found: Outcome<Vec<&Acl>>) -> DeleteAclsFilterResult {
    let describe = |acl: &Acl| DeleteAclsMatchingAcl {
        error_code: ErrorCode::NONE,
        error_message: None,
        resource_type: acl.resource_type as i8,
        resource_name: acl.name.clone(),
        pattern_type: acl.pattern_type as i8,
        principal: acl.principal.clone(),
        host: acl.host.clone(),
        operation: acl.operation as i8,
        permission_type: acl.permission as i8,
    };
    let (error_code, error_message, matching_acls) = match found {
        Ok(acls) => (ErrorCode::NONE, None, acls.into_iter().map(describe).collect()),
        Err(refusal) => (refusal.code, refusal.message, Vec::new()),
    };
    DeleteAclsFilterResult { error_code, error_message, matching_acls }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        Self::invalid_request(invalid.to_string())
    }
}

#[cfg(test)]
mod tests {
    use protocol::messages::delete_acls::DeleteAclsFilter;

    use super::*;

    fn reading(topic: impl ToString) -> AclCreation {
        AclCreation {
            resource_type: 2,
            resource_name: topic.to_string().into(),
            resource_pattern_type: 3,
            principal: "User:alice".into(),
            host: "*".into(),
            operation: 3,
            permission_type: 3,
        }
    }

    fn image_with(count: usize) -> Image {
        let mut image = Image::default();
        (0..count).for_each(|it| image.apply(&Record::Acl(Acl::try_from(&reading(it)).unwrap())));
        image
    }

    fn deleting(names: &[Option<&str>]) -> DeleteAclsRequest {
        let filters = names.iter().map(|name| DeleteAclsFilter {
            resource_type_filter: 1,
            resource_name_filter: name.map(Into::into),
            pattern_type_filter: 1,
            principal_filter: None,
            host_filter: None,
            operation: 1,
            permission_type: 1,
        });
        DeleteAclsRequest { filters: filters.collect() }
    }

    #[test]
    fn an_acl_is_written_once_and_deleted_once() {
        let creations = vec![reading(0), reading("a"), reading("a")];
        assert_eq!(create(&image_with(1), &CreateAclsRequest { creations }).records.len(), 1);
        let Decision { records, reply } = delete(&image_with(2), &deleting(&[Some("1"), None]));
        let counts = reply.filter_results.iter().map(|it| it.matching_acls.len());
        assert_eq!((records.len(), Vec::from_iter(counts)), (2, vec![1, 2]));
    }

    #[test]
    fn acls_are_bounded_in_size_in_number_and_in_one_deletion() {
        let image = image_with(ACLS_MAX - 1);
        let creations = vec![reading("a".repeat(2048)), reading("a"), reading("b"), reading(0)];
        let results = create(&image, &CreateAclsRequest { creations }).reply.results;
        let (beyond, fine) = (ErrorCode::POLICY_VIOLATION, ErrorCode::NONE);
        let codes = Vec::from_iter(results.iter().map(|it| it.error_code));
        assert_eq!(codes, [beyond, fine, beyond, fine]);

        let Decision { records, reply } = delete(&image, &deleting(&[Some("1"), None]));
        assert_eq!(reply.filter_results[0].error_code, ErrorCode::INVALID_REQUEST);
        assert_eq!(records, []);
    }
}
