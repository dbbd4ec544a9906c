//! The levels by which clients choose a protocol.

protocol::message! {
    #[derive(Copy)]
    pub(crate) struct Features {
        /// Rises with each change.
        pub epoch: i64,
        /// At 0, groups have only the classic protocol.
        pub group: i16 = 1,
        /// Below 2, producers use the original protocol. The log's format is the same at all levels.
        pub transaction: i16 = 2,
    }
}

impl Features {
    /// Each feature's name and level. A new cluster has the highest that there are.
    pub fn levels(mut self) -> [(&'static str, i16); 2] {
        self.levels_mut().map(|(name, level)| (name, *level))
    }

    pub fn levels_mut(&mut self) -> [(&'static str, &mut i16); 2] {
        [("group.version", &mut self.group), ("transaction.version", &mut self.transaction)]
    }
}
