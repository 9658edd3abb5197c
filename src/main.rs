//! The `hutchmq` binary.

use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags};

fn main() -> std::process::ExitCode {
    hutchmq::cli::run()
}

/// Runs before Rust's runtime, which would reopen a closed standard output as a writable `/dev/null`.
/// `consume` could not distinguish that from a redirection, and would ack the messages that it discards.
#[used]
#[expect(unsafe_code, reason = "no safe interface runs code before the runtime")]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_RUNTIME: extern "C" fn() = keep_closed_stdout_unwritable;

/// Opens `/dev/null` read-only on descriptors 0 and 1, if they are closed.
extern "C" fn keep_closed_stdout_unwritable() {
    while let Ok(descriptor) = rustix::fs::open(c"/dev/null", OFlags::RDONLY, Mode::empty())
        && descriptor.as_raw_fd() <= 1
    {
        std::mem::forget(descriptor);
    }
}
