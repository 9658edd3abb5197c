//! Signal handling. SIGINT and SIGTERM request a clean shutdown.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use super::failure::{Context, Result};

const STOP_SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

/// Returns a flag that the first stop signal sets. A second signal terminates the process immediately.
pub fn register_stop_flag() -> Result<Arc<AtomicBool>> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in STOP_SIGNALS {
        // Handlers run in registration order, so the flag is still unset when the first signal checks it.
        flag::register_conditional_default(signal, Arc::clone(&stopping))
            .and_then(|_| flag::register(signal, Arc::clone(&stopping)))
            .context(|| "cannot handle signals")?;
    }
    Ok(stopping)
}

/// Like [`register_stop_flag`], but returns an iterator for a thread that waits for the first signal.
pub fn register_stop_signals() -> Result<Signals> {
    let signals = register_every_stop_signal()?;
    register_stop_flag().map(|_| signals)
}

/// Returns an iterator over the stop signals, none of which terminates the process.
pub fn register_every_stop_signal() -> Result<Signals> {
    Signals::new(STOP_SIGNALS).context(|| "cannot handle signals")
}

/// Handles SIGXFSZ, so that a write past `RLIMIT_FSIZE` returns an error instead of terminating the
/// process.
pub fn ignore_file_size_signal() -> Result<()> {
    flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false))).map(drop).context(|| "cannot handle signals")
}
