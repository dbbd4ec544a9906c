//! The levels by which clients choose a protocol, and by which nodes choose what they may store.

use protocol::{DecodeError, Reader, Wire, Writer};

protocol::message! {
    #[derive(Copy)]
    pub(crate) struct Features {
        /// Rises with each change.
        pub epoch: i64,
        /// At 0, groups have only the classic protocol.
        pub group: i16 = 1,
        /// Below 2, producers use the original protocol. The log's format is the same at all levels.
        pub transaction: i16 = 2,
        pub cluster: ClusterVersion [tag 0],
    }
}

/// What every node of the cluster understands. No file, record or request between brokers that a
/// later version brings may be written until an operator has raised this to it.
///
/// A later one than [`Self::MAX`] does not decode, so a node that is too old stops at the metadata,
/// before it has opened any log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClusterVersion(pub i16);

impl ClusterVersion {
    pub const NAME: &str = "shardlog.version";
    /// The highest that this release knows.
    pub const MAX: i16 = 0;
}

impl Features {
    pub fn highest() -> Self {
        Self { cluster: ClusterVersion(ClusterVersion::MAX), ..Self::default() }
    }

    /// Each feature's name and level.
    pub fn levels(mut self) -> [(&'static str, i16); 3] {
        self.levels_mut().map(|(name, level)| (name, *level))
    }

    pub fn levels_mut(&mut self) -> [(&'static str, &mut i16); 3] {
        [
            ("group.version", &mut self.group),
            (ClusterVersion::NAME, &mut self.cluster.0),
            ("transaction.version", &mut self.transaction),
        ]
    }
}

impl Wire for ClusterVersion {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&self.0);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.read::<i16>()? {
            version if (0..=Self::MAX).contains(&version) => Ok(Self(version)),
            later => Err(DecodeError::UnknownVariant { of: Self::NAME, variant: later.into() }),
        }
    }
}
