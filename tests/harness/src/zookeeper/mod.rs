//! Apache ZooKeeper's own servers, on loopback.

mod chroot;
mod proxy;

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

pub use chroot::{Chroot, NO_AUTH};
pub use proxy::{Loss, Proxy};
use tempfile::TempDir;

use crate::kafka::JVM_OPTIONS;
use crate::{PATIENCE, Process, Settings, eventually, eventually_some, free_address};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../zookeeper/zookeeper");

/// Sessions may be short or endless, and the servers bear with each other on busy cores.
const BASE_SETTINGS: Settings<'_> = &[
    ("tickTime", "200"),
    ("initLimit", "100"),
    ("syncLimit", "100"),
    ("minSessionTimeout", "1000"),
    ("maxSessionTimeout", "3600000"),
    ("maxClientCnxns", "0"),
    ("preAllocSize", "1024"),
    ("dataDir", "./."),
    ("admin.enableServer", "false"),
];

/// Its servers are named by their places, from 0.
pub struct Ensemble {
    addresses: Vec<SocketAddr>,
    java_options: String,
    /// Declared before `home`, so that they end first.
    servers: Vec<Option<Process>>,
    home: TempDir,
}

impl Ensemble {
    /// Three servers for all the tests of this process that do them no harm.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<(Ensemble, Child)> = LazyLock::new(|| {
            let ensemble = Ensemble::start(3, &[("forceSync", "no")], "");
            // A static is never dropped. This one's input closes when the test process ends.
            let mut janitor = Command::new("/bin/sh");
            janitor.process_group(0);
            janitor.args(["-c", r#"read -r _; rm -rf "$0""#]).arg(ensemble.home.path());
            (ensemble, janitor.stdin(Stdio::piped()).spawn().expect("cannot start /bin/sh"))
        });
        &SHARED.0
    }

    /// Starts the servers and waits until they serve, which takes a few seconds.
    #[track_caller]
    pub fn start(count: usize, settings: Settings<'_>, java_options: &str) -> Self {
        let home = TempDir::with_prefix("zookeeper-").expect("cannot create a temporary directory");
        let addresses: Vec<_> = (0..count).map(|_| free_address()).collect();
        let lines = BASE_SETTINGS.iter().chain(settings).map(|(k, v)| format!("{k}={v}\n"));
        let mut common: String = lines.collect();
        for (id, address) in (1..).zip(&addresses).filter(|_| count > 1) {
            let [sync, election] = [(); 2].map(|()| free_address().port());
            common += &format!("server.{id}={}:{sync}:{election}\n", address.ip());
        }
        for (place, address) in addresses.iter().enumerate() {
            let directory = home.path().join(place.to_string());
            let own =
                format!("clientPortAddress={}\nclientPort={}\n", address.ip(), address.port());
            fs::create_dir(&directory)
                .and_then(|()| fs::write(directory.join("myid"), (place + 1).to_string()))
                .and_then(|()| fs::write(directory.join("zoo.cfg"), common.clone() + &own))
                .expect("cannot write the settings");
        }
        // With a hosts file, Java asks no name server what the loopback addresses are called.
        let java_options =
            format!("{JVM_OPTIONS} -Xmx128M -Djdk.net.hosts.file=/etc/hosts {java_options}");
        let servers = addresses.iter().map(|_| None).collect();
        let mut ensemble = Self { addresses, java_options, servers, home };
        ensemble.start_all();
        ensemble
    }

    /// Starts every server that is not running, and waits until all serve.
    #[track_caller]
    pub fn start_all(&mut self) {
        for (place, server) in self.servers.iter_mut().enumerate() {
            server.get_or_insert_with(|| {
                let mut command = Command::new(SCRIPT);
                command.args(["server", "./zoo.cfg"]).env("SERVER_JVMFLAGS", &self.java_options);
                Process::spawn(command.current_dir(self.home.path().join(place.to_string())))
            });
        }
        eventually("ZooKeeper to serve", || {
            let all_run = self.servers.iter_mut().flatten().all(Process::is_running);
            assert!(all_run, "a ZooKeeper server has ended");
            self.addresses.iter().all(|&address| mode(address).is_some())
        });
    }

    /// Sends them SIGKILL, and waits for their exits.
    pub fn kill(&mut self, places: &[usize]) {
        places.iter().for_each(|&place| self.servers[place] = None);
    }

    #[track_caller]
    pub fn leader(&self) -> usize {
        eventually_some("a leader of ZooKeeper", || {
            self.addresses.iter().position(|&address| mode(address).as_deref() == Some("leader"))
        })
    }

    /// A path that does not exist yet.
    pub fn new_chroot(&self) -> Chroot {
        let path = format!("/test-{:016x}/kafka", fastrand::u64(..));
        Chroot { servers: self.addresses.clone(), path }
    }
}

/// None unless the server serves.
fn mode(address: SocketAddr) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.set_read_timeout(Some(PATIENCE / 20)).ok()?;
    stream.write_all(b"srvr").and_then(|()| stream.read_to_string(&mut answer)).ok()?;
    answer.lines().find_map(|line| line.strip_prefix("Mode: ")).map(String::from)
}

/// With its size.
fn read_frame(mut stream: &TcpStream) -> std::io::Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut frame = size.to_vec();
    frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}
