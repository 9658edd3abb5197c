//! Decides whether a panic ends one connection or stops the broker.
//!
//! A panic stops the broker unless the innermost of these two calls around it is [`contain_panic`].

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::model::{Error, Result};

thread_local! {
    /// Whether the panic that is unwinding this thread has left a critical section.
    static IS_PANIC_FATAL: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and returns its panic as an error. Outside [`run_critical_section`], `work` may
/// modify only the state of one connection, which the caller discards after an error.
pub(crate) fn contain_panic<T>(description: &str, work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        if IS_PANIC_FATAL.get() {
            resume_unwind(payload);
        }
        let message = format!("internal error: {description} panicked");
        log::error!("{message}");
        Error::Io(message)
    })
}

/// Runs `work`, which modifies shared state. No enclosing [`contain_panic`] catches its panic.
#[inline]
pub(crate) fn run_critical_section<T>(work: impl FnOnce() -> T) -> T {
    let guard = UnwindGuard;
    let value = work();
    std::mem::forget(guard);
    value
}

/// Dropped only by a panic.
struct UnwindGuard;

impl Drop for UnwindGuard {
    fn drop(&mut self) {
        IS_PANIC_FATAL.set(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raise_panic() {
        panic!("expected by the test");
    }

    #[test]
    fn panic_outside_a_critical_section_is_an_error() {
        let result = contain_panic("a decoder", || {
            run_critical_section(|| ());
            raise_panic();
        });
        assert_eq!(result, Err(Error::Io("internal error: a decoder panicked".into())));
        assert!(run_critical_section(|| contain_panic("a decoder", raise_panic)).is_err());
    }

    #[test]
    fn panic_inside_a_critical_section_is_not_contained() {
        let thread = std::thread::spawn(|| contain_panic("a handler", || run_critical_section(raise_panic)));
        assert!(thread.join().is_err());
    }
}
