//! The numbers by which Kafka names its errors and its APIs.

use std::fmt;

/// Declares an open set of named numbers: a peer may send one that has no name here.
macro_rules! codes {
    ($(#[$attribute:meta])* $type:ident { $($name:ident = $number:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(pub i16);

        impl $type {
            $(pub const $name: Self = Self($number);)*

            /// The constant's name, if the number is Kafka 4.4's or shardlog's.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => write!(f, "{}({})", stringify!($type), self.0),
                }
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

impl ErrorCode {
    #[inline]
    pub const fn is_error(self) -> bool {
        self.0 != Self::NONE.0
    }
}

codes! {
    /// The outcome of a request, or of one part of it.
    ErrorCode {
        UNKNOWN_SERVER_ERROR = -1,
        NONE = 0,
        OFFSET_OUT_OF_RANGE = 1,
        CORRUPT_MESSAGE = 2,
        UNKNOWN_TOPIC_OR_PARTITION = 3,
        INVALID_FETCH_SIZE = 4,
        LEADER_NOT_AVAILABLE = 5,
        NOT_LEADER_OR_FOLLOWER = 6,
        REQUEST_TIMED_OUT = 7,
        BROKER_NOT_AVAILABLE = 8,
        REPLICA_NOT_AVAILABLE = 9,
        MESSAGE_TOO_LARGE = 10,
        STALE_CONTROLLER_EPOCH = 11,
        OFFSET_METADATA_TOO_LARGE = 12,
        NETWORK_EXCEPTION = 13,
        COORDINATOR_LOAD_IN_PROGRESS = 14,
        COORDINATOR_NOT_AVAILABLE = 15,
        NOT_COORDINATOR = 16,
        INVALID_TOPIC_EXCEPTION = 17,
        RECORD_LIST_TOO_LARGE = 18,
        NOT_ENOUGH_REPLICAS = 19,
        NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20,
        INVALID_REQUIRED_ACKS = 21,
        ILLEGAL_GENERATION = 22,
        INCONSISTENT_GROUP_PROTOCOL = 23,
        INVALID_GROUP_ID = 24,
        UNKNOWN_MEMBER_ID = 25,
        INVALID_SESSION_TIMEOUT = 26,
        REBALANCE_IN_PROGRESS = 27,
        INVALID_COMMIT_OFFSET_SIZE = 28,
        TOPIC_AUTHORIZATION_FAILED = 29,
        GROUP_AUTHORIZATION_FAILED = 30,
        CLUSTER_AUTHORIZATION_FAILED = 31,
        INVALID_TIMESTAMP = 32,
        UNSUPPORTED_SASL_MECHANISM = 33,
        ILLEGAL_SASL_STATE = 34,
        UNSUPPORTED_VERSION = 35,
        TOPIC_ALREADY_EXISTS = 36,
        INVALID_PARTITIONS = 37,
        INVALID_REPLICATION_FACTOR = 38,
        INVALID_REPLICA_ASSIGNMENT = 39,
        INVALID_CONFIG = 40,
        NOT_CONTROLLER = 41,
        INVALID_REQUEST = 42,
        UNSUPPORTED_FOR_MESSAGE_FORMAT = 43,
        POLICY_VIOLATION = 44,
        OUT_OF_ORDER_SEQUENCE_NUMBER = 45,
        DUPLICATE_SEQUENCE_NUMBER = 46,
        INVALID_PRODUCER_EPOCH = 47,
        INVALID_TXN_STATE = 48,
        INVALID_PRODUCER_ID_MAPPING = 49,
        INVALID_TRANSACTION_TIMEOUT = 50,
        CONCURRENT_TRANSACTIONS = 51,
        TRANSACTION_COORDINATOR_FENCED = 52,
        TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53,
        SECURITY_DISABLED = 54,
        OPERATION_NOT_ATTEMPTED = 55,
        KAFKA_STORAGE_ERROR = 56,
        LOG_DIR_NOT_FOUND = 57,
        SASL_AUTHENTICATION_FAILED = 58,
        UNKNOWN_PRODUCER_ID = 59,
        REASSIGNMENT_IN_PROGRESS = 60,
        DELEGATION_TOKEN_AUTH_DISABLED = 61,
        DELEGATION_TOKEN_NOT_FOUND = 62,
        DELEGATION_TOKEN_OWNER_MISMATCH = 63,
        DELEGATION_TOKEN_REQUEST_NOT_ALLOWED = 64,
        DELEGATION_TOKEN_AUTHORIZATION_FAILED = 65,
        DELEGATION_TOKEN_EXPIRED = 66,
        INVALID_PRINCIPAL_TYPE = 67,
        NON_EMPTY_GROUP = 68,
        GROUP_ID_NOT_FOUND = 69,
        FETCH_SESSION_ID_NOT_FOUND = 70,
        INVALID_FETCH_SESSION_EPOCH = 71,
        LISTENER_NOT_FOUND = 72,
        TOPIC_DELETION_DISABLED = 73,
        FENCED_LEADER_EPOCH = 74,
        UNKNOWN_LEADER_EPOCH = 75,
        UNSUPPORTED_COMPRESSION_TYPE = 76,
        STALE_BROKER_EPOCH = 77,
        OFFSET_NOT_AVAILABLE = 78,
        MEMBER_ID_REQUIRED = 79,
        PREFERRED_LEADER_NOT_AVAILABLE = 80,
        GROUP_MAX_SIZE_REACHED = 81,
        FENCED_INSTANCE_ID = 82,
        ELIGIBLE_LEADERS_NOT_AVAILABLE = 83,
        ELECTION_NOT_NEEDED = 84,
        NO_REASSIGNMENT_IN_PROGRESS = 85,
        GROUP_SUBSCRIBED_TO_TOPIC = 86,
        INVALID_RECORD = 87,
        UNSTABLE_OFFSET_COMMIT = 88,
        THROTTLING_QUOTA_EXCEEDED = 89,
        PRODUCER_FENCED = 90,
        RESOURCE_NOT_FOUND = 91,
        DUPLICATE_RESOURCE = 92,
        UNACCEPTABLE_CREDENTIAL = 93,
        INCONSISTENT_VOTER_SET = 94,
        INVALID_UPDATE_VERSION = 95,
        FEATURE_UPDATE_FAILED = 96,
        PRINCIPAL_DESERIALIZATION_FAILURE = 97,
        SNAPSHOT_NOT_FOUND = 98,
        POSITION_OUT_OF_RANGE = 99,
        UNKNOWN_TOPIC_ID = 100,
        DUPLICATE_BROKER_REGISTRATION = 101,
        BROKER_ID_NOT_REGISTERED = 102,
        INCONSISTENT_TOPIC_ID = 103,
        INCONSISTENT_CLUSTER_ID = 104,
        TRANSACTIONAL_ID_NOT_FOUND = 105,
        FETCH_SESSION_TOPIC_ID_ERROR = 106,
        INELIGIBLE_REPLICA = 107,
        NEW_LEADER_ELECTED = 108,
        OFFSET_MOVED_TO_TIERED_STORAGE = 109,
        FENCED_MEMBER_EPOCH = 110,
        UNRELEASED_INSTANCE_ID = 111,
        UNSUPPORTED_ASSIGNOR = 112,
        STALE_MEMBER_EPOCH = 113,
        MISMATCHED_ENDPOINT_TYPE = 114,
        UNSUPPORTED_ENDPOINT_TYPE = 115,
        UNKNOWN_CONTROLLER_ID = 116,
        UNKNOWN_SUBSCRIPTION_ID = 117,
        TELEMETRY_TOO_LARGE = 118,
        INVALID_REGISTRATION = 119,
        TRANSACTION_ABORTABLE = 120,
        INVALID_RECORD_STATE = 121,
        SHARE_SESSION_NOT_FOUND = 122,
        INVALID_SHARE_SESSION_EPOCH = 123,
        FENCED_STATE_EPOCH = 124,
        INVALID_VOTER_KEY = 125,
        DUPLICATE_VOTER = 126,
        VOTER_NOT_FOUND = 127,
        INVALID_REGULAR_EXPRESSION = 128,
        REBOOTSTRAP_REQUIRED = 129,
        STREAMS_INVALID_TOPOLOGY = 130,
        STREAMS_INVALID_TOPOLOGY_EPOCH = 131,
        STREAMS_TOPOLOGY_FENCED = 132,
        SHARE_SESSION_LIMIT_REACHED = 133,
        GROUP_DELETION_FAILED = 134,
        STREAMS_TOPOLOGY_DESCRIPTION_UPDATE_FAILED = 135,
        CONTROLLER_ID_NOT_REGISTERED = 136,
    }
}

codes! {
    /// The kind of a request.
    ApiKey {
        PRODUCE = 0,
        FETCH = 1,
        LIST_OFFSETS = 2,
        METADATA = 3,
        LEADER_AND_ISR = 4,
        STOP_REPLICA = 5,
        UPDATE_METADATA = 6,
        CONTROLLED_SHUTDOWN = 7,
        OFFSET_COMMIT = 8,
        OFFSET_FETCH = 9,
        FIND_COORDINATOR = 10,
        JOIN_GROUP = 11,
        HEARTBEAT = 12,
        LEAVE_GROUP = 13,
        SYNC_GROUP = 14,
        DESCRIBE_GROUPS = 15,
        LIST_GROUPS = 16,
        SASL_HANDSHAKE = 17,
        API_VERSIONS = 18,
        CREATE_TOPICS = 19,
        DELETE_TOPICS = 20,
        DELETE_RECORDS = 21,
        INIT_PRODUCER_ID = 22,
        OFFSET_FOR_LEADER_EPOCH = 23,
        ADD_PARTITIONS_TO_TXN = 24,
        ADD_OFFSETS_TO_TXN = 25,
        END_TXN = 26,
        WRITE_TXN_MARKERS = 27,
        TXN_OFFSET_COMMIT = 28,
        DESCRIBE_ACLS = 29,
        CREATE_ACLS = 30,
        DELETE_ACLS = 31,
        DESCRIBE_CONFIGS = 32,
        ALTER_CONFIGS = 33,
        ALTER_REPLICA_LOG_DIRS = 34,
        DESCRIBE_LOG_DIRS = 35,
        SASL_AUTHENTICATE = 36,
        CREATE_PARTITIONS = 37,
        CREATE_DELEGATION_TOKEN = 38,
        RENEW_DELEGATION_TOKEN = 39,
        EXPIRE_DELEGATION_TOKEN = 40,
        DESCRIBE_DELEGATION_TOKEN = 41,
        DELETE_GROUPS = 42,
        ELECT_LEADERS = 43,
        INCREMENTAL_ALTER_CONFIGS = 44,
        ALTER_PARTITION_REASSIGNMENTS = 45,
        LIST_PARTITION_REASSIGNMENTS = 46,
        OFFSET_DELETE = 47,
        DESCRIBE_CLIENT_QUOTAS = 48,
        ALTER_CLIENT_QUOTAS = 49,
        DESCRIBE_USER_SCRAM_CREDENTIALS = 50,
        ALTER_USER_SCRAM_CREDENTIALS = 51,
        VOTE = 52,
        BEGIN_QUORUM_EPOCH = 53,
        END_QUORUM_EPOCH = 54,
        DESCRIBE_QUORUM = 55,
        ALTER_PARTITION = 56,
        UPDATE_FEATURES = 57,
        ENVELOPE = 58,
        FETCH_SNAPSHOT = 59,
        DESCRIBE_CLUSTER = 60,
        DESCRIBE_PRODUCERS = 61,
        BROKER_REGISTRATION = 62,
        BROKER_HEARTBEAT = 63,
        UNREGISTER_BROKER = 64,
        DESCRIBE_TRANSACTIONS = 65,
        LIST_TRANSACTIONS = 66,
        ALLOCATE_PRODUCER_IDS = 67,
        CONSUMER_GROUP_HEARTBEAT = 68,
        CONSUMER_GROUP_DESCRIBE = 69,
        CONTROLLER_REGISTRATION = 70,
        GET_TELEMETRY_SUBSCRIPTIONS = 71,
        PUSH_TELEMETRY = 72,
        ASSIGN_REPLICAS_TO_DIRS = 73,
        LIST_CONFIG_RESOURCES = 74,
        DESCRIBE_TOPIC_PARTITIONS = 75,
        SHARE_GROUP_HEARTBEAT = 76,
        SHARE_GROUP_DESCRIBE = 77,
        SHARE_FETCH = 78,
        SHARE_ACKNOWLEDGE = 79,
        ADD_RAFT_VOTER = 80,
        REMOVE_RAFT_VOTER = 81,
        UPDATE_RAFT_VOTER = 82,
        INITIALIZE_SHARE_GROUP_STATE = 83,
        READ_SHARE_GROUP_STATE = 84,
        WRITE_SHARE_GROUP_STATE = 85,
        DELETE_SHARE_GROUP_STATE = 86,
        READ_SHARE_GROUP_STATE_SUMMARY = 87,
        STREAMS_GROUP_HEARTBEAT = 88,
        STREAMS_GROUP_DESCRIBE = 89,
        DESCRIBE_SHARE_GROUP_OFFSETS = 90,
        ALTER_SHARE_GROUP_OFFSETS = 91,
        DELETE_SHARE_GROUP_OFFSETS = 92,
        STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE = 93,
        UNREGISTER_CONTROLLER = 94,
        // shardlog's own.
        DESCRIBE_LAYOUT = 21_000,
        MOVE_TO_SHARD = 21_001,
        MOVE_TO_LOG_DIR = 21_002,
        DRAIN_LOG_DIR = 21_003,
        DESCRIBE_BALANCE = 21_010,
        REBALANCE = 21_011,
        SET_STANDING = 21_012,
        RELEASE_PARTITIONS = 21_013,
        DESCRIBE_PROGRESS = 21_020,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_show_their_name_or_else_their_number() {
        assert_eq!(ErrorCode(3).to_string(), "UNKNOWN_TOPIC_OR_PARTITION");
        assert_eq!(format!("{:?}", ApiKey(18)), "API_VERSIONS");
        assert_eq!(ErrorCode(9999).to_string(), "ErrorCode(9999)");
    }
}
