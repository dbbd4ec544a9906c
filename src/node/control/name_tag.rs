//! The file from which `kafka-metadata-quorum add-controller` reads a new controller's directory id.
//!
//! It has Kafka's name and nothing else that Kafka needs, so Kafka still refuses the directory.

use std::path::Path;

use protocol::Uuid;

use crate::config::Settings;
use crate::host::{Host, Open, Urgency};
use crate::stored::{DiskError, During};

pub(super) const FILE_NAME: &str = "meta.properties";
const HEADING: &str =
    "# Written by shardlog for kafka-metadata-quorum, and read by nothing else.\n";

pub(super) async fn write(
    host: &impl Host,
    settings: &Settings,
    directory_id: Uuid,
) -> Result<(), DiskError> {
    let directory = settings.metadata_log_dir.as_ref().unwrap_or(&settings.log_dirs[0]);
    let path = directory.join(FILE_NAME);
    let draft = path.with_added_extension("tmp");
    let text = format!("{HEADING}version=0\ndirectory.id={directory_id}\n");
    let file = host.open(&draft, Open::Empty).await.during("create", &draft)?;
    host.write_at(&file, 0, vec![text.into()]).await.during("write", &draft)?;
    host.sync(&file, Urgency::Foreground).await.during("sync", &draft)?;
    host.rename(&draft, &path).await.during("rename", &draft)
}

/// Whether the file of that name in `directory` is shardlog's.
pub(super) async fn is_own(host: &impl Host, directory: &Path) -> Result<bool, DiskError> {
    let path = directory.join(FILE_NAME);
    let file = host.open(&path, Open::Existing).await.during("open", &path)?;
    Ok(host.read_at(&file, 0, HEADING.len()).await.during("read", &path)? == HEADING)
}
