//! Decides where a member's clients are served: by its own broker, or through a proxy by the leader's.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use slab::Slab;

use crate::broker::Core;
use crate::cluster::Route;
use crate::net::SocketWriter;

#[derive(Default)]
pub(crate) struct Router {
    state: Mutex<RouterState>,
    changed: Condvar,
}

#[derive(Default)]
struct RouterState {
    route: Route,
    /// The broker, while this node leads.
    core: Option<Arc<Core>>,
    /// Both sockets of each connection that is proxied to `route`.
    proxied: Slab<[SocketWriter; 2]>,
    is_stopped: bool,
}

pub(super) enum Target {
    Local(Arc<Core>),
    Remote { address: String, term: u64 },
}

/// Keeps a proxied connection known to the router, which closes it when the leader changes.
pub(super) struct ProxyRegistration<'a> {
    router: &'a Router,
    index: usize,
}

impl Drop for ProxyRegistration<'_> {
    fn drop(&mut self) {
        self.router.state.lock().proxied.remove(self.index);
    }
}

impl Router {
    /// Closes the proxied connections if `route` is new. Never blocks.
    pub(super) fn set_route(&self, route: &Route) {
        let mut state = self.state.lock();
        if state.route != *route {
            state.route = route.clone();
            state.close_proxied();
            self.changed.notify_all();
        }
    }

    pub(super) fn set_core(&self, core: Option<&Arc<Core>>) {
        self.state.lock().core = core.cloned();
        self.changed.notify_all();
    }

    /// Returns the broker if this node leads.
    pub fn get_core(&self) -> Option<Arc<Core>> {
        let state = self.state.lock();
        state.core.clone().filter(|_| state.route == Route::Local)
    }

    /// Blocks while there is no leader, or this node is starting to lead. Returns `None` at `deadline` or a stop.
    pub(super) fn wait_for_target(&self, deadline: Instant) -> Option<Target> {
        let mut state = self.state.lock();
        while !state.is_stopped {
            match (&state.route, &state.core) {
                (Route::Local, Some(core)) => return Some(Target::Local(Arc::clone(core))),
                (Route::Remote { address, term }, _) => {
                    return Some(Target::Remote { address: address.clone(), term: *term });
                }
                _ => {}
            }
            if self.changed.wait_until(&mut state, deadline).timed_out() {
                break;
            }
        }
        None
    }

    /// Returns `None` if the leader of `term` is no longer the target.
    pub(super) fn register_proxy(
        &self,
        term: u64,
        sockets: [SocketWriter; 2],
    ) -> Option<ProxyRegistration<'_>> {
        let mut state = self.state.lock();
        let is_current = matches!(state.route, Route::Remote { term: current, .. } if current == term);
        (is_current && !state.is_stopped)
            .then(|| ProxyRegistration { router: self, index: state.proxied.insert(sockets) })
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    /// Closes the proxied connections, and accepts no more clients.
    pub(super) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.close_proxied();
        self.changed.notify_all();
    }
}

impl RouterState {
    fn close_proxied(&self) {
        for writer in self.proxied.iter().flat_map(|(_, sockets)| sockets) {
            writer.abort();
        }
    }
}
