//! Logs that this coordinator would not have written as they are.

use protocol::RecordKey;
use protocol::messages::group_log::*;

use super::*;

fn replay(groups: &mut Groups, key: Bytes, value: Option<Bytes>) -> Result<(), DecodeError> {
    groups.replay(Entry { offset: Offset::ZERO, producer_id: ProducerId::NONE, key, value })
}

#[test]
fn other_kinds_of_group_are_skipped_and_damage_is_not() {
    let mut groups = Groups::default();
    assert_eq!(replay(&mut groups, "\0\x11anything".into(), Some("else".into())), Ok(()));
    let key = GroupMetadataKey { group: GROUP }.encode();
    assert_eq!(replay(&mut groups, key, Some("\0\x03".into())), Err(DecodeError::Truncated));
    assert!(groups.table.is_empty());
}

#[test]
fn tombstones_of_unknown_things_change_nothing() {
    let mut rig = rig(&[]);
    rig.store(&TOPIC, &[(0, 1)]);
    let mut members = [Consumer::by_regex("a", ".*")];
    rig.settle(&mut members);
    members[0].leave(&mut rig, -1);
    rig.call(DeleteGroup(GROUP));
    rig.compact(true);
    assert!(rig.records().iter().all(|record| record.value.is_none()));
    assert_eq!(rig.records().len(), 8);
    rig.fail_over();
    assert_eq!(rig.listed(), None);
}

/// Kafka reads a missing tag as a classic member, and cannot read the usual mark of a null struct.
#[test]
fn a_member_of_the_consumer_protocol_has_kafkas_null() {
    let mut rig = rig(&[]);
    Consumer::new("a").beat(&mut rig);
    let key = ConsumerGroupMemberMetadataKey { group_id: GROUP, member_id: "a".into() }.encode();
    let record = rig.records().into_iter().find(|it| it.key.as_ref() == Some(&key)).unwrap();
    let (count, tag, size, null) = (1, 0, 1, 0);
    assert!(record.value.unwrap().ends_with(&[count, tag, size, null]));
}
