//! The reading of the clocks that a round's work shares.

use std::io::Write;
use std::time::Instant;

use super::*;
use crate::recent_time;

#[test]
fn the_recent_time_is_shared_and_never_earlier_than_what_was_received() {
    on_shard(async || {
        let (socket, mut peer) = connection().await;
        for through_the_ring in [true, false] {
            assert_eq!(recent_time(), recent_time());
            let sent = Instant::now();
            peer.write_all(b"x").unwrap();
            if through_the_ring {
                socket.receive_small(1, false).await.unwrap();
            } else {
                while socket.receive_now(&mut [0]) == 0 {}
            }
            assert!(recent_time().0 >= sent);
        }
    });
}
