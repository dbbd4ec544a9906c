//! Finding one's cluster under the chroot, or founding it there.

use bytes::Bytes;
use futures_util::future::try_join_all;
use protocol::Str;
use serde_json::{Value, json};
use zookeeper_client::{Acl, CreateMode, Permission};

use crate::tree::*;
use crate::{Candidate, Error, log};

/// Which cluster a node may enter.
#[derive(Clone, Default)]
pub struct Belonging {
    /// None for any.
    pub cluster_id: Option<Str>,
    /// None for a node that has data: under new metadata, that would be nobody's.
    pub founding: Option<Founding>,
}

#[derive(Clone)]
pub struct Founding {
    pub cluster_id: Str,
    pub first_batch: Bytes,
}

/// Returns the cluster's id. It changes nothing where it fails.
pub(crate) async fn enter(tree: &Tree<'_>, belonging: &Belonging) -> Result<Str, Error> {
    let root = tree.locate("");
    loop {
        let children = tree.children("").await?;
        let has = |path: &str| children.iter().flatten().any(|name| *name == path[1..]);
        if has(OWN) {
            break;
        }
        if [BROKERS, CLUSTER, CONTROLLER, CONTROLLER_EPOCH].into_iter().any(has) {
            return Err(Error::Kafka { root });
        }
        let Some(founding) = &belonging.founding else { return Err(Error::Empty { root }) };
        if children.is_none() {
            tree.client.mkdir(&root, &CreateMode::Persistent.with_acls(tree.acls(""))).await?;
        }
        found(tree, founding).await?;
    }
    let theirs = cluster_id(tree).await?;
    match belonging.cluster_id.clone() {
        Some(own) if own != theirs => Err(Error::OtherCluster { own, theirs }),
        _ => Ok(theirs),
    }
}

/// Makes all the nodes at once, unless another is quicker.
async fn found(tree: &Tree<'_>, founding: &Founding) -> Result<(), Error> {
    let mut changes = tree.changes();
    for path in [OWN, LOG, SNAPSHOTS, BROKERS, BROKER_IDS, BROKER_SEQUENCE, CLUSTER] {
        changes.create(path, &[])?;
    }
    let id = json!({ "version": "1", "id": founding.cluster_id.as_str() });
    changes.create(CLUSTER_ID, id.to_string().as_bytes())?;
    changes.create(CONTROLLER_EPOCH, b"0")?;
    changes.create(ELECTED, &seal(&Candidate::default()))?;
    log::begin(&mut changes, founding.first_batch.clone())?;
    changes.make().await.map(drop)
}

async fn cluster_id(tree: &Tree<'_>) -> Result<Str, Error> {
    let (json, _) = tree.get(CLUSTER_ID).await?.ok_or_else(|| tree.missing(CLUSTER_ID))?;
    let json: Value = serde_json::from_slice(&json).unwrap_or_default();
    json["id"].as_str().map(Str::from).ok_or_else(|| tree.damaged(CLUSTER_ID, "it has no id"))
}

/// Closes the nodes that were made before `zookeeper.set.acl` was turned on. The ephemeral ones
/// are replaced as their brokers restart.
pub(crate) async fn restrict(tree: &Tree<'_>) -> Result<(), Error> {
    let kafkas = [BROKERS, BROKER_IDS, BROKER_SEQUENCE, CLUSTER, CLUSTER_ID, CONTROLLER_EPOCH];
    let fixed = kafkas.into_iter().chain([OWN, ELECTED, HEAD, LOG, SNAPSHOTS]);
    let mut paths: Vec<_> = fixed.map(String::from).collect();
    // The ensemble's root is not this cluster's to close.
    paths.extend((!tree.config.chroot.is_empty()).then(String::new));
    for parent in [LOG, SNAPSHOTS] {
        let names = tree.children(parent).await?.unwrap_or_default();
        paths.extend(names.iter().map(|name| format!("{parent}/{name}")));
    }
    for some in paths.chunks(tree.config.requests_in_flight_max) {
        try_join_all(some.iter().map(|path| restrict_node(tree, path))).await?;
    }
    Ok(())
}

async fn restrict_node(tree: &Tree<'_>, path: &str) -> Result<(), Error> {
    let (located, wanted) = (tree.locate(path), tree.acls(path));
    let for_anyone = |acls: &[Acl]| {
        let open = acls.iter().filter(|acl| acl.scheme() == "world");
        open.fold(Permission::NONE, |all, acl| all | acl.permission())
    };
    if let Some((acls, _)) = unless_missing(tree.client.get_acl(&located).await)?
        && !for_anyone(&wanted).has(for_anyone(&acls))
    {
        unless_missing(tree.client.set_acl(&located, &wanted, None).await)?;
    }
    Ok(())
}
