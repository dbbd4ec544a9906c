//! A full disk holds a change up, and never fails it.

use std::cell::Cell;
use std::time::Duration;

use futures_lite::future::zip;

use super::*;
use crate::host::Clock;
use crate::stored::MissingSpares;

const SPARE_BYTES: u64 = 64 * 1024;

fn missing_spares(rig: &Rig) -> MissingSpares {
    rig.run(MissingSpares::find(&rig.host, "/data".as_ref(), SPARE_BYTES)).unwrap()
}

#[test]
fn every_change_waits_for_room_wherever_that_runs_out() {
    for room_bytes in (0..40_000).step_by(777) {
        let mut rig = Rig::journaled();
        let (log, is_alarmed) = (rig.create(), Rc::new(Cell::new(false)));
        let alarm = Rc::clone(&is_alarmed);
        rig.storage.when_full(move |_| alarm.set(true));
        rig.machine.leave_room("/data", Some(room_bytes));
        let work = async {
            for offset in 0..25 {
                log.append(&appended(&[standard(offset)]), &rig.config).await.unwrap();
            }
            log.checkpoint(log.capture(Bytes::new()), URGENCY).await.unwrap();
            log.truncate(Offset(22), |_| Bytes::new()).await.unwrap();
        };
        let make_room = async {
            rig.host.sleep(Duration::from_secs(60)).await;
            assert!(is_alarmed.get());
            rig.machine.leave_room("/data", None);
        };
        rig.run(zip(work, make_room));
        assert!(rig.run(rig.storage.empty_journal()));
        rig.restart(Crash::PowerCut);
        rig.assert_holds(&rig.open(), 0..22);
    }
}

#[test]
fn spare_files_get_the_journal_replayed_and_old_segments_deleted() {
    let mut rig = Rig::journaled();
    rig.run(missing_spares(&rig).create(&rig.host)).unwrap();
    rig.trickle(&rig.create(), 25);
    rig.restart(Crash::Kill);
    rig.machine.leave_room("/data", Some(0));
    let log = rig.open();
    assert_eq!(missing_spares(&rig).bytes(), SPARE_BYTES / 8);

    rig.machine.leave_room("/data", Some(0));
    log.advance_start(Offset(20));
    rig.checkpoint(&log);
    assert_eq!((rig.bases("log"), missing_spares(&rig).bytes()), (vec![20], SPARE_BYTES / 4));
    rig.assert_holds(&log, 20..25);
}
