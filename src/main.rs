//! The `shardlog` binary.

/// Buffers are often freed on another shard than their own, which this does without a lock.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    shardlog::main()
}
