//! The simulation does what the tests built on it assume.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::{pending, zip};
use rustix::io::Errno;
use shards::{Budget, Priority};

use super::disk::SimFile;
use super::network::{SimReader, SimSocket};
use super::{Crash, Machine, SimHost, World};
use crate::host::*;

const SECOND: Duration = Duration::from_secs(1);
const PORT: u16 = 9092;

fn limits() -> FrameLimits {
    FrameLimits {
        size_max: 1 << 20,
        memory: Budget::new(4 << 20),
        credit: Budget::new(4 << 20),
        priority: |_| Priority::Bulk,
        patience: SECOND,
        patience_when_contended: SECOND,
    }
}

fn frame(body: &[u8]) -> Vec<Piece<SimFile>> {
    vec![Piece::Bytes([&(body.len() as i32).to_be_bytes(), body].concat().into())]
}

struct Peer {
    host: SimHost,
    socket: SimSocket,
    reader: SimReader,
}

impl Peer {
    fn pair(world: &World) -> [Self; 2] {
        let [client, server] = ["client", "server"].map(|name| world.machine(name).start());
        let listener = server.listen(PORT);
        let sockets = world.block_on(zip(client.connect("server", PORT), server.accept(&listener)));
        [(client, sockets.0.unwrap()), (server, sockets.1.unwrap())].map(|(host, socket)| Self {
            reader: host.reader(&socket, limits()),
            host,
            socket,
        })
    }

    fn send(&self, body: &[u8]) {
        self.host.block_on(self.host.send(&self.socket, frame(body))).unwrap().unwrap();
    }

    /// None if nothing comes.
    fn receive(&mut self) -> Option<Result<Bytes, FrameError>> {
        let receive = timeout(&self.host, 10 * SECOND, self.host.receive(&mut self.reader));
        Some(self.host.block_on(receive)??.map(|frame| frame.bytes))
    }

    fn connect(&self) -> Option<Result<(), ErrorKind>> {
        let connect = timeout(&self.host, 10 * SECOND, self.host.connect("server", PORT));
        Some(self.host.block_on(connect)??.map(drop).map_err(|error| error.kind()))
    }
}

async fn write(host: &SimHost, path: &str, position: u64, bytes: &[u8]) -> SimFile {
    let file = host.open(Path::new(path), Open::OrCreate).await.unwrap();
    host.write_at(&file, position, vec![Bytes::copy_from_slice(bytes)]).await.unwrap();
    file
}

/// What becomes of a machine whose `/file` holds "old", over many seeds.
fn outcomes<T: Ord>(run: impl Fn(&Machine, SimHost) -> T) -> BTreeSet<T> {
    let outcome = |seed| {
        let world = World::new(seed);
        let machine = world.machine("machine");
        machine.write_file("/file", b"old");
        run(&machine, machine.start())
    };
    (0..300).map(outcome).collect()
}

fn text(machine: &Machine) -> String {
    String::from_utf8(machine.read_file("/file").unwrap()).unwrap()
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| {
        let world = World::new(seed);
        world.change_conditions(|conditions| conditions.loss_chance = 0.2);
        let [client, mut server] = Peer::pair(&world);
        let (sender, mut mailbox) = shards::mailbox::new(2);
        let sender = Rc::new(sender);
        for _ in 0..20 {
            let (host, sender, byte) = (client.host.clone(), sender.clone(), world.rng().u8(..));
            client.host.spawn(async move {
                write(&host, "/file", 0, &[byte]).await;
                sender.send(host.random()).await;
            });
        }
        for _ in 0..20 {
            let message = world.block_on(mailbox.receive()).to_be_bytes();
            client.send(&message);
            assert_eq!(server.receive().unwrap().unwrap(), message[..]);
        }
        world.trace()
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn time_jumps_and_a_paused_process_misses_it() {
    let world = World::new(0);
    let machine = world.machine("machine");
    let (host, woke_ms) = (machine.start(), Rc::new(Cell::new(None)));
    let (began_ms, woke) = (host.wall_ms(), woke_ms.clone());
    host.clone().spawn(async move {
        host.sleep(SECOND).await;
        woke.set(Some(host.wall_ms()));
    });
    while world.step_until(SECOND / 2) {}
    machine.pause();
    machine.skew_clock(7);
    world.run_for(60 * SECOND);
    assert_eq!(woke_ms.get(), None);
    machine.resume();
    while world.step() {}
    assert_eq!(woke_ms.get(), Some(began_ms + 60_507));
}

#[test]
#[should_panic(expected = "livelock")]
fn a_livelock_is_reported() {
    let world = World::new(0);
    let host = world.machine("machine").start();
    world.limit_steps(1000);
    world.block_on(async {
        loop {
            host.background_turn().await;
        }
    })
}

#[test]
fn a_kill_drops_tasks_and_silences_their_last_words() {
    struct LastWords(SimHost);
    impl Drop for LastWords {
        fn drop(&mut self) {
            let host = self.0.clone();
            self.0.spawn(async move { drop(write(&host, "/late", 0, b"late").await) });
        }
    }
    let world = World::new(0);
    let machine = world.machine("machine");
    let (host, boot_id) = (machine.start(), machine.boot_id());
    host.clone().spawn(async move {
        let _held = (write(&host, "/file", 0, b"new").await, LastWords(host));
        pending().await
    });
    world.run_for(SECOND);
    assert_eq!(machine.open_files(), 1);
    machine.kill();
    world.run_for(SECOND);
    assert_eq!((machine.open_files(), machine.read_file("/late")), (0, None));
    assert_eq!((text(&machine), machine.boot_id()), ("new".into(), boot_id));
    machine.cut_power();
    assert_ne!(machine.boot_id(), boot_id);
}

#[test]
fn a_write_in_flight_lands_wholly_partly_or_not_at_all() {
    let seen = outcomes(|machine, host| {
        machine.crash_after(1, Crash::Kill);
        assert!(host.block_on(write(&host, "/file", 0, b"NEW")).is_none());
        assert_eq!((machine.mutations(), machine.cancel_faults()), (2, false));
        text(machine)
    });
    assert_eq!(Vec::from_iter(seen), ["NEW", "NEd", "Nld", "old"]);
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_any_sectors_of_the_rest() {
    let seen = outcomes(|machine, host| {
        host.block_on(async {
            let file = write(&host, "/file", 0, &[1; 512]).await;
            host.sync(&file, Urgency::Foreground).await.unwrap();
            write(&host, "/file", 512, &[2; 1024]).await;
        });
        machine.cut_power();
        Vec::from_iter(machine.read_file("/file").unwrap().chunks(512).map(|sector| sector[0]))
    });
    let expected: [&[u8]; 7] =
        [&[1], &[1, 0], &[1, 0, 0], &[1, 0, 2], &[1, 2], &[1, 2, 0], &[1, 2, 2]];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[test]
fn a_rename_is_atomic_and_durable_once_its_directory_is_synced() {
    let replace = |sync_dir: bool| {
        outcomes(|machine, host| {
            host.block_on(async {
                let file = write(&host, "/draft", 0, b"new").await;
                host.sync(&file, Urgency::Foreground).await.unwrap();
                host.rename(Path::new("/draft"), Path::new("/file")).await.unwrap();
                if sync_dir {
                    host.sync_dir(Path::new("/"), Urgency::Foreground).await.unwrap();
                }
            });
            machine.cut_power();
            format!("{} of {}", text(machine), machine.list_dir("/").unwrap().len())
        })
    };
    assert_eq!(Vec::from_iter(replace(false)), ["new of 1", "old of 1", "old of 2"]);
    assert_eq!(Vec::from_iter(replace(true)), ["new of 1"]);
}

#[test]
fn what_a_failed_sync_dropped_is_not_saved_by_the_next() {
    let seen = outcomes(|machine, host| {
        host.block_on(async {
            let file = write(&host, "/file", 0, b"new").await;
            machine.fail_after(1, Errno::IO);
            assert_eq!(host.read_at(&file, 1, 10).await.unwrap(), "ew");
            let error = host.sync(&file, Urgency::Foreground).await.unwrap_err();
            assert_eq!(Errno::from_io_error(&error), Some(Errno::IO));
            host.sync(&file, Urgency::Foreground).await.unwrap();
        });
        assert_eq!((text(machine), machine.bytes_read()), ("old".into(), 2));
        machine.cut_power();
        text(machine)
    });
    assert_eq!(Vec::from_iter(seen), ["old"]);
}

#[test]
fn a_test_can_plant_and_remove_files() {
    let world = World::new(0);
    let machine = world.machine("machine");
    machine.write_file("/a/b/file", b"planted");
    machine.write_file("/a/c/file", b"planted");
    machine.remove("/a/c");
    machine.cut_power();
    assert_eq!(machine.read_file("/a/b/file").unwrap(), b"planted");
    assert_eq!(machine.list_dir("/a").unwrap(), [Entry { name: "b".into(), len_bytes: None }]);
    let host = machine.start();
    let space = world.block_on(host.space(Path::new("/a"))).unwrap();
    assert_eq!(space.total_bytes - space.usable_bytes, 7);
    machine.kill();
    machine.wipe_disk();
    assert_eq!(machine.list_dir("/a"), None);
}

#[test]
fn a_cut_link_holds_traffic_one_way_until_it_is_healed() {
    let world = World::new(0);
    let [mut client, mut server] = Peer::pair(&world);
    world.cut(client.host.machine(), server.host.machine());
    client.send(b"held");
    server.send(b"passes");
    assert!(server.receive().is_none());
    assert_eq!(client.receive().unwrap().unwrap(), "passes");
    world.partition(client.host.machine(), server.host.machine());
    assert_eq!(client.connect(), None);
    world.heal(client.host.machine(), server.host.machine());
    assert_eq!(server.receive().unwrap().unwrap(), "held");
    assert_eq!(client.host.peer(&client.socket).port(), PORT);
    server.host.shut_down(&server.socket);
    assert!(matches!(client.receive(), Some(Err(FrameError::Closed))));
}

#[test]
fn a_killed_process_is_noticed_and_a_dark_machine_is_not() {
    let world = World::new(0);
    let [mut client, server] = Peer::pair(&world);
    server.host.machine().kill();
    assert!(matches!(client.receive(), Some(Err(FrameError::Io(_)))));
    assert_eq!(client.connect(), Some(Err(ErrorKind::ConnectionRefused)));

    let world = World::new(0);
    let [mut client, server] = Peer::pair(&world);
    let machine = server.host.machine().clone();
    machine.cut_power();
    drop(server);
    client.send(b"anyone there?");
    assert!(client.receive().is_none());
    assert_eq!(client.connect(), None);
    machine.restore_power();
    world.block_on(client.host.hung_up(&client.socket));
    assert_eq!(client.connect(), Some(Err(ErrorKind::ConnectionRefused)));
}

#[test]
fn a_send_waits_for_room_and_a_frame_is_charged_and_limited() {
    let world = World::new(0);
    let [client, server] = Peer::pair(&world);
    let (host, socket, sent) = (client.host, client.socket, Rc::new(RefCell::new(Vec::new())));
    let record = sent.clone();
    host.clone().spawn(async move {
        for len in [1 << 20, (1 << 20) + 1] {
            host.send(&socket, frame(&vec![7; len])).await.unwrap();
            record.borrow_mut().push(len);
        }
    });
    world.run_for(SECOND);
    assert!(sent.borrow().is_empty());
    let limits = limits();
    let mut reader = server.host.reader(&server.socket, limits.clone());
    let frame = world.block_on(server.host.receive(&mut reader)).unwrap();
    assert_eq!((frame.bytes.len(), limits.memory.used_bytes()), (1 << 20, 1 << 20));
    assert_eq!(*sent.borrow(), [1 << 20]);
    let refused = world.block_on(server.host.receive(&mut reader));
    assert!(matches!(refused, Err(FrameError::Size { .. })));
}

#[test]
fn a_file_range_is_read_when_it_arrives() {
    let world = World::new(0);
    let [client, mut server] = Peer::pair(&world);
    world.cut(client.host.machine(), server.host.machine());
    world.block_on(async {
        let file = write(&client.host, "/file", 0, b"\0\0\0\x03old").await;
        let range = FileRange { file, position: 0, len: 7 };
        client.host.send(&client.socket, vec![Piece::File(range)]).await.unwrap();
        write(&client.host, "/file", 4, b"new").await;
    });
    world.heal_all();
    assert_eq!(server.receive().unwrap().unwrap(), "new");
}
