//! NUMA nodes: which one a core is on, and taking memory from it.

use libc::{c_int, c_ulong};

/// The most nodes that Linux can be built for.
const NODES_MAX: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;

/// The NUMA node of a core, or `None` on a kernel that has no nodes.
pub fn node_of(core: usize) -> Option<usize> {
    let entries = std::fs::read_dir(format!("/sys/devices/system/cpu/cpu{core}")).ok()?;
    let mut names = entries.flatten().map(|entry| entry.file_name());
    names.find_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok())
}

/// Has this thread take new pages from the node of `core`, for as long as that has any. The
/// kernel workers that it starts do the same wherever they run, so the page cache is local too.
///
/// A policy that the process was started with, as by `numactl`, stands. So does the default where
/// the calls are filtered or the node has no memory: that is the node on which a thread runs.
pub(crate) fn prefer_node_of(core: usize) {
    let Some(node) = node_of(core).filter(|&node| node < NODES_MAX) else { return };
    if policy() != Some(libc::MPOL_DEFAULT) {
        return;
    }
    let mut nodes = [0 as c_ulong; NODES_MAX / WORD_BITS];
    nodes[node / WORD_BITS] = 1 << (node % WORD_BITS);
    // SAFETY: the kernel reads one bit fewer than it is told, which is all of `nodes`.
    unsafe {
        libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, nodes.as_ptr(), NODES_MAX + 1)
    };
}

fn policy() -> Option<c_int> {
    let (mut mode, none): (c_int, usize) = (0, 0);
    // SAFETY: the kernel writes one int to `mode`, and is given no other pointer.
    let result =
        unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, none, none, none, none) };
    (result == 0).then_some(mode)
}
