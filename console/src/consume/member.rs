//! A member of a group, by the classic protocol, which groups of KIP-848 admit too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use client::{Cluster, Error, Partition, Target, check};
use protocol::messages::heartbeat::HeartbeatRequest;
use protocol::messages::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse,
};
use protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use protocol::{ApiKey, ErrorCode, Str};

use super::assignment::{self, ASSIGNOR, PROTOCOL_TYPE};
use super::{Membership, Positions};

/// How long the others wait for a member to join again. It is the Java client's default.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Member {
    options: Membership,
    id: Str,
    generation: i32,
    /// Its generation is over, or it has had none.
    must_join: bool,
    /// As the leader: the partitions that each topic had when it dealt them out.
    dealt: BTreeMap<Str, usize>,
    committed: Positions,
    last_heartbeat: Instant,
}

impl Member {
    pub(super) fn new(options: Membership) -> Self {
        Self {
            options,
            id: Str::default(),
            generation: -1,
            must_join: true,
            dealt: BTreeMap::new(),
            committed: Positions::new(),
            last_heartbeat: Instant::now(),
        }
    }

    pub(super) fn must_join(&self) -> bool {
        self.must_join
    }

    /// Returns its partitions, and the offsets that are committed for those that have one.
    /// `None` means that it must try again.
    pub(super) fn join(
        &mut self,
        cluster: &mut Cluster,
        topics: &[Str],
    ) -> Result<Option<(Vec<Partition>, Positions)>, Error> {
        let Some(partitions) = cluster.retry(|cluster| self.join_and_sync(cluster, topics))? else {
            return Ok(None);
        };
        (self.must_join, self.last_heartbeat) = (false, Instant::now());
        let group = &self.options.group;
        self.committed = cluster.retry(|cluster| cluster.committed_offsets(group, true))?;
        let owned = BTreeSet::from_iter(&partitions);
        self.committed.retain(|partition, _| owned.contains(partition));
        Ok(Some((partitions, self.committed.clone())))
    }

    /// Commits and sends a heartbeat, if it is time to.
    pub(super) fn attend(
        &mut self,
        cluster: &mut Cluster,
        printed: &Positions,
    ) -> Result<(), Error> {
        if self.last_heartbeat.elapsed() < self.options.heartbeat_interval {
            return Ok(());
        }
        self.last_heartbeat = Instant::now();
        self.commit(cluster, printed)?;
        let request = HeartbeatRequest {
            group_id: self.options.group.clone(),
            generation_id: self.generation,
            member_id: self.id.clone(),
            group_instance_id: None,
        };
        cluster.retry(|cluster| {
            let code = cluster.call(self.coordinator(), &request)?.error_code;
            self.stands(ApiKey::HEARTBEAT, code)
        })?;
        self.must_join |= self.dealt.iter().any(|(topic, &n)| cluster.count_partitions(topic) != n);
        Ok(())
    }

    /// False if the group has gone on without it, so that another may print those records again.
    pub(super) fn commit(
        &mut self,
        cluster: &mut Cluster,
        printed: &Positions,
    ) -> Result<bool, Error> {
        /// The last that names topics.
        const VERSION_MAX: i16 = 9;
        if !self.options.commits || printed.is_empty() || *printed == self.committed {
            return Ok(true);
        }
        // Without an id, the commit would pass for an administrator's.
        if self.id.is_empty() {
            return Ok(false);
        }
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (partition, &committed_offset) in printed {
            topics.entry(partition.topic.clone()).or_default().push(OffsetCommitRequestPartition {
                partition_index: partition.index,
                committed_offset,
                ..Default::default()
            });
        }
        let topics = topics.into_iter().map(|(name, partitions)| OffsetCommitRequestTopic {
            name,
            partitions,
            ..Default::default()
        });
        let request = OffsetCommitRequest {
            group_id: self.options.group.clone(),
            generation_id_or_member_epoch: self.generation,
            member_id: self.id.clone(),
            topics: topics.collect(),
            ..Default::default()
        };
        let is_committed = cluster.retry(|cluster| {
            let response =
                cluster.with(self.coordinator(), |it| it.call_up_to(VERSION_MAX, &request))?;
            let mut codes =
                response.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error_code);
            self.stands(
                ApiKey::OFFSET_COMMIT,
                codes.find(|code| code.is_error()).unwrap_or_default(),
            )
        })?;
        if is_committed {
            self.committed.clone_from(printed);
        }
        Ok(is_committed)
    }

    /// Spares the others the wait for its session to end, which is all that a failure costs.
    pub(super) fn leave(self, cluster: &mut Cluster) {
        if !self.id.is_empty() {
            let request = LeaveGroupRequest {
                group_id: self.options.group.clone(),
                member_id: self.id.clone(),
                members: vec![MemberIdentity { member_id: self.id.clone(), ..Default::default() }],
            };
            _ = cluster.call(self.coordinator(), &request);
        }
    }

    fn join_and_sync(
        &mut self,
        cluster: &mut Cluster,
        topics: &[Str],
    ) -> Result<Option<Vec<Partition>>, Error> {
        let metadata = assignment::encode_subscription(topics);
        let request = JoinGroupRequest {
            group_id: self.options.group.clone(),
            session_timeout_ms: self.options.session_timeout.as_millis() as i32,
            rebalance_timeout_ms: REBALANCE_TIMEOUT.as_millis() as i32,
            member_id: self.id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![JoinGroupRequestProtocol { name: ASSIGNOR.into(), metadata }],
            ..Default::default()
        };
        let joined =
            cluster.with(self.coordinator(), |it| it.call_held(REBALANCE_TIMEOUT, &request))?;
        if joined.error_code == ErrorCode::MEMBER_ID_REQUIRED {
            self.id = joined.member_id;
            return Ok(None);
        }
        if joined.error_code == ErrorCode::INCONSISTENT_GROUP_PROTOCOL {
            let why = "the group's members must be consumers that allow the range assignor";
            check(ApiKey::JOIN_GROUP, joined.error_code, Some(why))?;
        }
        if !self.stands(ApiKey::JOIN_GROUP, joined.error_code)? {
            return Ok(None);
        }
        (self.id, self.generation) = (joined.member_id.clone(), joined.generation_id);

        let request = SyncGroupRequest {
            group_id: self.options.group.clone(),
            generation_id: self.generation,
            member_id: self.id.clone(),
            group_instance_id: None,
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: Some(ASSIGNOR.into()),
            assignments: self.deal(cluster, &joined)?,
        };
        let synced =
            cluster.with(self.coordinator(), |it| it.call_held(REBALANCE_TIMEOUT, &request))?;
        if !self.stands(ApiKey::SYNC_GROUP, synced.error_code)? {
            return Ok(None);
        }
        let partitions = assignment::decode(&synced.assignment);
        partitions.map(Some).map_err(|cause| Error::Undecodable(ApiKey::SYNC_GROUP, cause))
    }

    /// Only the leader is told the members, so any other deals out nothing.
    fn deal(
        &mut self,
        cluster: &mut Cluster,
        joined: &JoinGroupResponse,
    ) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let mut subscriptions = BTreeMap::new();
        for member in &joined.members {
            let topics = assignment::decode_subscription(&member.metadata)
                .map_err(|cause| Error::Undecodable(ApiKey::JOIN_GROUP, cause))?;
            subscriptions.insert(member.member_id.clone(), BTreeSet::from_iter(topics));
        }
        let topics = || subscriptions.values().flatten().cloned();
        cluster.follow(topics())?;
        self.dealt =
            topics().map(|topic| (topic.clone(), cluster.count_partitions(&topic))).collect();
        let shares = assignment::assign(&subscriptions, &self.dealt).into_iter();
        Ok(shares
            .map(|(member_id, assignment)| SyncGroupRequestAssignment { member_id, assignment })
            .collect())
    }

    /// Whether its generation does, by this answer.
    fn stands(&mut self, api: ApiKey, code: ErrorCode) -> Result<bool, Error> {
        match code {
            ErrorCode::UNKNOWN_MEMBER_ID => self.id = Str::default(),
            ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::ILLEGAL_GENERATION => {}
            _ => return check(api, code, None).map(|()| true),
        }
        self.must_join = true;
        Ok(false)
    }

    fn coordinator(&self) -> Target<'_> {
        Target::Group(&self.options.group)
    }
}
