//! Spawns named threads, reports their panics and joins them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{Error, Result};

pub(crate) fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    let message = payload.downcast_ref::<String>().map(String::as_str);
    message.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// A set of threads that are joined together. Clones share one set.
#[derive(Clone)]
pub(crate) struct ThreadGroup(Arc<Shared>);

struct Shared {
    on_panic: Box<dyn Fn(String) + Send + Sync>,
    handles: Mutex<Handles>,
}

#[derive(Default)]
struct Handles {
    running: HashMap<thread::ThreadId, JoinHandle<()>>,
    /// The next thread to finish joins this one, so the stacks of finished threads do not accumulate.
    last_finished: Option<JoinHandle<()>>,
}

impl ThreadGroup {
    /// `on_panic` is called with the message of each panic, on the thread that panicked.
    pub fn new(on_panic: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { on_panic: Box::new(on_panic), handles: Mutex::default() }))
    }

    /// Runs `work` on a new thread named `hutch-{name}`. Fails if the operating system cannot create one.
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let group = self.clone();
        // Locked until the handle is stored, because the new thread removes it in `unregister`.
        let mut handles = self.0.handles.lock();
        let handle = thread::Builder::new()
            .name(format!("hutch-{name}"))
            .spawn(move || {
                group.catch_panic(work);
                group.unregister();
            })
            .map_err(|error| Error::Io(format!("cannot start a {name} thread: {error}")))?;
        handles.running.insert(handle.thread().id(), handle);
        Ok(())
    }

    /// Runs `work` on the calling thread, and passes a panic to `on_panic` instead of unwinding further.
    pub fn catch_panic(&self, work: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            let message = get_panic_message(&*payload);
            let thread = thread::current();
            (self.0.on_panic)(format!("thread {} panicked: {message}", thread.name().unwrap_or("?")));
        }
    }

    /// Joins every thread except the calling one, including threads that are spawned during the call.
    pub fn join_all(&self) {
        let caller_id = thread::current().id();
        loop {
            let handles: Vec<_> = {
                let handles = &mut *self.0.handles.lock();
                let running = handles.running.extract_if(|id, _| *id != caller_id);
                running.map(|(_, handle)| handle).chain(handles.last_finished.take()).collect()
            };
            if handles.is_empty() {
                return;
            }
            for handle in handles {
                join_thread(handle);
            }
        }
    }

    fn unregister(&self) {
        let mut handles = self.0.handles.lock();
        let Some(own_handle) = handles.running.remove(&thread::current().id()) else { return };
        let previous_handle = handles.last_finished.replace(own_handle);
        drop(handles);
        if let Some(handle) = previous_handle {
            join_thread(handle);
        }
    }
}

fn join_thread(handle: JoinHandle<()>) {
    // `catch_panic` has already reported any panic.
    let _ = handle.join();
}
