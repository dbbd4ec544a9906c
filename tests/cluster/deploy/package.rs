//! The Debian package, built around the binary that the tests use.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use harness::Run;
use rustix::process::geteuid;

use super::{Lone, file};
use crate::BINARY;

const NOBODY: u32 = 65_534;

/// Runs in a mount namespace, on an overlay of `/` that vanishes with it.
const INSTALL_AND_PURGE: &str = r#"
mount -t tmpfs tmpfs "$1"
cd "$1"
mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
mount -t tmpfs tmpfs root/run
cp "$2" root/run/shardlog.deb
touch root/dev/null
mount --bind /dev/null root/dev/null
exec chroot root sh -ec '
  quiet_dpkg() { dpkg --no-triggers "$@" >&2; }
  quiet_dpkg --install /run/shardlog.deb
  stat -c "%U:%G %a %n" /etc/shardlog /var/lib/shardlog
  setpriv --reuid shardlog --regid shardlog --clear-groups \
    sh -ec "grep ^log.dirs /etc/shardlog/server.properties; echo records >/var/lib/shardlog/log"
  echo node.id=7 >>/etc/shardlog/server.properties
  quiet_dpkg --install /run/shardlog.deb
  tail -n 1 /etc/shardlog/server.properties
  quiet_dpkg --purge shardlog
  test ! -e /etc/shardlog -a ! -e /usr/bin/shardlog
  echo "$(stat -c %U /var/lib/shardlog/log) still has $(cat /var/lib/shardlog/log)"'
"#;

#[test]
#[ignore = "needs cargo-deb, which takes over a minute to install: run tests/package"]
fn the_package_serves_as_an_ordinary_user_and_a_purge_keeps_the_data() {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    let [package, root, home] =
        ["shardlog.deb", "root", "home"].map(|it| directory.path().join(it));
    let options = ["--fast", "--compress-type=gz", "--output"];
    Command::new(file("deploy/debian/build")).arg(BINARY).args(options).arg(&package).run();
    Command::new("dpkg-deb").arg("--raw-extract").args([&package, &root]).run();

    let conffiles = fs::read_to_string(root.join("DEBIAN/conffiles")).unwrap();
    assert_eq!(conffiles, "/etc/shardlog/server.properties\n");
    for path in [
        "usr/lib/systemd/system/shardlog.service",
        "usr/lib/systemd/system/shardlog-tune.service",
        "usr/share/bash-completion/completions/shardlog",
        "usr/share/fish/vendor_completions.d/shardlog.fish",
        "usr/share/zsh/vendor-completions/_shardlog",
        "usr/share/man/man1/shardlog.1.gz",
        "usr/share/man/man1/shardlog-tune-apply.1.gz",
        "usr/share/doc/shardlog/deploy.md",
    ] {
        assert!(root.join(path).is_file(), "the package lacks {path}");
    }

    fs::create_dir(&home).unwrap();
    let mut command = Command::new(root.join("usr/bin/shardlog"));
    command.current_dir(&home);
    if geteuid().is_root() {
        chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    Lone::spawn(command, &root.join("etc/shardlog/server.properties")).assert_serves_and_stops();

    match geteuid().is_root() {
        true => install_and_purge(&package),
        false => eprintln!("NOT RUN: installing and purging the package needs root"),
    }
}

fn install_and_purge(package: &Path) {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", INSTALL_AND_PURGE, "sh"]);
    assert_eq!(
        command.args([scratch.path(), package]).run(),
        "root:shardlog 750 /etc/shardlog\n\
         shardlog:shardlog 750 /var/lib/shardlog\n\
         log.dirs=/var/lib/shardlog/data\n\
         node.id=7\n\
         shardlog still has records\n"
    );
}

#[test]
fn bash_completes_commands_and_their_options() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(shardlog "$@") COMP_CWORD=$#
        _shardlog shardlog "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    let complete =
        |words: &[&str]| Command::new("bash").args(["-c", script, BINARY]).args(words).run();
    assert_eq!(complete(&["sta"]), "start\n");
    assert_eq!(complete(&["tune", "apply", "--dry"]), "--dry-run\n");
}

#[test]
fn each_command_has_a_man_page() {
    let directory = tempfile::tempdir().unwrap();
    let write = |to: &Path| Command::new(BINARY).arg("man-pages").arg(to).finish("");
    assert!(write(directory.path()).status.success());
    let page = |name: &str| fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(page("shardlog.1").contains(r"shardlog\-start(1)"));
    assert!(page("shardlog-topic-create.1").contains(r"\-\-replication\-factor"));
    let refusal = write(&directory.path().join("shardlog.1")).stderr;
    assert!(refusal.starts_with("error: cannot write to"), "{refusal}");
}
