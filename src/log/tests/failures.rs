//! Once a change has failed, or the log is closed, no change succeeds.

use futures_lite::future::{poll_once, zip};
use rustix::io::Errno;

use super::*;
use crate::log::set_aside;

/// Tries every kind of change, and says which succeeded.
async fn change_all(rig: &Rig, log: &Log<SimHost>) -> [bool; 5] {
    let batches = Vec::from_iter((0..12).map(|number| standard(log.end_offset().0 + number)));
    [
        log.append(&appended(&batches), &rig.config).await.is_ok(),
        log.sync(URGENCY).await.is_ok(),
        log.roll().await.is_ok(),
        log.checkpoint(log.capture(Bytes::new()), URGENCY).await.is_ok(),
        log.truncate(Offset(7), |_| Bytes::new()).await.is_ok(),
    ]
}

#[test]
fn an_error_in_any_call_is_reported_and_never_followed_by_a_success() {
    for errno in [Errno::IO, Errno::MFILE] {
        for calls in 0.. {
            let mut rig = Rig::with_log(5);
            let log = rig.open();
            let earlier_point = log.capture(Bytes::new());
            rig.machine.fail_after(calls, errno);
            let succeeded = rig.run(change_all(&rig, &log));
            if rig.machine.cancel_faults() {
                assert!(calls > 5 && succeeded == [true; 5]);
                break;
            }
            assert!(!succeeded[4] && succeeded.is_sorted_by(|a, b| a >= b), "{errno} {calls}");
            let mutations = rig.machine.mutations();
            assert_eq!(rig.run(change_all(&rig, &log)), [false; 5]);
            assert!(rig.run(log.checkpoint(earlier_point, URGENCY)).is_err());
            assert_eq!(rig.machine.mutations(), mutations);

            rig.restart(Crash::PowerCut);
            let reopened = rig.open();
            rig.assert_holds(&reopened, 0..reopened.end_offset().max(log.synced_offset()).0);
        }
    }
}

#[test]
fn an_append_does_not_succeed_after_a_sync_beside_it_has_failed() {
    let mut overlaps = 0;
    for seed in 0..100 {
        let rig = Rig::new(seed);
        rig.world.change_conditions(|c| c.sync_delay_max = c.disk_delay_max);
        let (log, has_failed) = (rig.create(), std::cell::Cell::new(false));
        rig.fill(&log, 1);
        rig.machine.fail_after(0, Errno::IO);
        let sync = async { has_failed.set(log.sync(URGENCY).await.is_err()) };
        let append = async {
            let result = log.append(&appended(&[standard(1)]), &rig.config).await;
            assert_eq!(result.is_err(), has_failed.get());
            overlaps += u32::from(result.is_err());
        };
        rig.run(zip(sync, append));
    }
    assert!(overlaps > 0);
}

#[test]
fn a_change_that_is_dropped_halfway_fails_the_log() {
    let rig = Rig::with_log(5);
    let log = rig.open();
    assert!(rig.run(poll_once(log.append(&appended(&[standard(5)]), &rig.config))).is_none());
    assert_eq!(rig.run(change_all(&rig, &log)), [false; 5]);
}

#[test]
fn a_closed_log_leaves_its_directory_alone() {
    let rig = Rig::with_log(15);
    let log = rig.open();
    let point = log.capture(Bytes::new());
    rig.run(log.close());
    let aside = rig.run(set_aside(&rig.host, log.path(), "delete")).unwrap();
    let mutations = rig.machine.mutations();
    rig.run(log.checkpoint(point, URGENCY)).unwrap();
    assert_eq!(rig.run(change_all(&rig, &log)), [false; 5]);
    assert_eq!(rig.run(read(&log, span(Offset::ZERO, Offset(15)))).unwrap().len, 0);
    assert_eq!(rig.run(log.search(0)).unwrap(), None);
    assert_eq!(rig.machine.mutations(), mutations);
    rig.run(crate::log::remove_directory(&rig.host, &aside)).unwrap();
    assert_eq!(rig.names("/data"), [""; 0]);
}
