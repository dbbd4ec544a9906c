//! What a caller may be allowed to do to a resource.

super::coded! {
    enum Operation as "an ACL's operation" {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}

/// A set, with the bits that replies give to authorized operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Operations(pub i32);

impl Operation {
    /// What an ACL that denies this takes away.
    pub(super) fn named(self) -> Operations {
        if self == Self::All { Operations::ALL } else { Operations(1 << self as u8) }
    }

    /// What an ACL that allows this gives.
    pub(super) fn implied(self) -> Operations {
        let lesser = match self {
            Self::Read | Self::Write | Self::Delete | Self::Alter => Self::Describe,
            Self::AlterConfigs => Self::DescribeConfigs,
            _ => self,
        };
        Operations(self.named().0 | lesser.named().0)
    }
}

impl Operations {
    pub const ALL: Self = Self(!0);
    pub const NONE: Self = Self(0);

    pub fn contains(self, operation: Operation) -> bool {
        self.0 & (1 << operation as u8) != 0
    }
}
