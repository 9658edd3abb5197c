//! Process-wide settings, which the library must not change.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit on open files, typically 1,024, which would limit the number of connections.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        log::warn!("cannot raise the limit on open files: {error}");
    }
}

/// Sets glibc's mmap and trim thresholds. By default, each arena retains up to twice the largest block ever
/// freed. After large messages that exceeds `memory_limit`; before any, it is so small that page faults
/// take a quarter of the CPU time.
///
/// It also limits the arenas to one per core instead of eight, and to fewer under a low limit. Each keeps the blocks
/// that were freed in it, so the same work on several threads takes its memory once for each arena.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "no safe interface sets these")]
pub fn fit_allocator_to(memory_limit_bytes: u64) {
    let block_bytes = (memory_limit_bytes / 512).clamp(256 * 1024, 6 * 1024 * 1024) as libc::c_int;
    let core_count = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let arena_count = (memory_limit_bytes / (64 * 1024 * 1024)).min(core_count).max(2);
    // SAFETY: `mallopt` takes two integers, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, block_bytes);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * block_bytes);
        libc::mallopt(libc::M_ARENA_MAX, arena_count as libc::c_int);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn fit_allocator_to(_memory_limit_bytes: u64) {}
