//! One cluster's part of an ensemble, as a client without a login sees it.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Buf, BufMut, Bytes};

use super::read_frame;
use crate::{PATIENCE, eventually_some};

/// ZooKeeper's error code for what the ACLs forbid.
pub const NO_AUTH: i32 = -102;
const NO_NODE: i32 = -101;

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const GET_CHILDREN: i32 = 8;
const CLOSE_SESSION: i32 = -11;
const ANY_VERSION: [u8; 4] = (-1_i32).to_be_bytes();
const NO_WATCH: [u8; 1] = [0];

/// Each call has a new session, and so sees every write before it. Errors are ZooKeeper's codes.
#[derive(Clone)]
pub struct Chroot {
    pub servers: Vec<SocketAddr>,
    pub path: String,
}

impl Chroot {
    /// The value of `zookeeper.connect`.
    pub fn connect_string(&self) -> String {
        self.servers.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",") + &self.path
    }

    /// None if the node is missing.
    #[track_caller]
    pub fn text(&self, path: &str) -> Option<String> {
        match self.get(path) {
            Err(NO_NODE) => None,
            data => Some(String::from_utf8_lossy(&data.expect("cannot read a node")).into()),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Result<Bytes, i32> {
        self.call(GET_DATA, path, &NO_WATCH).map(|mut reply| take_bytes(&mut reply))
    }

    /// In order.
    #[track_caller]
    pub fn children(&self, path: &str) -> Vec<String> {
        let mut reply = self.call(GET_CHILDREN, path, &NO_WATCH).expect("cannot list a node");
        let count = reply.get_i32();
        let name = |_| String::from_utf8_lossy(&take_bytes(&mut reply)).into();
        let mut names: Vec<String> = (0..count).map(name).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn set(&self, path: &str, data: &[u8]) -> Result<(), i32> {
        self.call(SET_DATA, path, &[&sized(data)[..], &ANY_VERSION[..]].concat()).map(drop)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Result<(), i32> {
        self.call(DELETE, path, &ANY_VERSION).map(drop)
    }

    /// Makes an empty node that is open to all, with any parents that are missing.
    #[track_caller]
    pub fn create(&self, path: &str) {
        let (root, path) = (Self { path: String::new(), ..self.clone() }, self.path.clone() + path);
        let ends = path.match_indices('/').skip(1).map(|(end, _)| end).chain([path.len()]);
        for part in ends.map(|end| &path[..end]).filter(|part| root.text(part).is_none()) {
            root.add(part, &[]);
        }
    }

    /// Makes a node that is open to all, under a parent that exists.
    #[track_caller]
    pub fn add(&self, path: &str, data: &[u8]) {
        const ALL: i32 = 31;
        let numbers = [1, ALL].map(i32::to_be_bytes).concat();
        let rest = [sized(data), numbers, sized(b"world"), sized(b"anyone"), vec![0; 4]].concat();
        self.call(CREATE, path, &rest).expect("cannot create a node");
    }

    #[track_caller]
    fn call(&self, operation: i32, path: &str, rest: &[u8]) -> Result<Bytes, i32> {
        let header = [1, operation].map(i32::to_be_bytes).concat();
        let request = [&header[..], &sized((self.path.clone() + path).as_bytes()), rest].concat();
        let mut reply = eventually_some("an answer from ZooKeeper", || {
            self.servers.iter().find_map(|&server| exchange(server, &request).ok())
        });
        let (_size, _id, _zxid) = (reply.get_i32(), reply.get_i32(), reply.get_i64());
        match reply.get_i32() {
            0 => Ok(reply),
            code => Err(code),
        }
    }
}

fn exchange(server: SocketAddr, request: &[u8]) -> io::Result<Bytes> {
    let mut stream = TcpStream::connect(server)?;
    stream.set_read_timeout(Some(PATIENCE / 4))?;
    // The protocol's version and the last zxid; the timeout; no session and no password.
    let mut hello = vec![0; 12];
    hello.put_i32(PATIENCE.as_millis() as i32);
    hello.extend([vec![0; 8], sized(&[0; 16]), vec![0]].concat());
    let mut call =
        |frame: &[u8]| stream.write_all(&sized(frame)).and_then(|()| read_frame(&stream));
    call(&hello)?;
    let reply = call(request)?;
    _ = call(&[2, CLOSE_SESSION].map(i32::to_be_bytes).concat());
    Ok(reply.into())
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}

fn take_bytes(reply: &mut Bytes) -> Bytes {
    let len = reply.get_i32().max(0);
    reply.split_to(len as usize)
}
