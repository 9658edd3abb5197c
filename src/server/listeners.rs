//! Starts and stops the broker's listeners, and connects each to its front end.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread;

use super::config::Config;
use super::endpoint::Endpoint;
use super::front_ends::get_rejection_encoder;
use super::tls::ListenerTls;
use crate::memory::MemoryBudget;
use crate::model::{Error, Result};
use crate::net::{
    ConnectionLimiter, Listener, ListenerInfo, OutputSpooler, ServerTls, Service, SocketConnection, SpoolFile,
};
use crate::threads::ThreadGroup;

/// The maximum number of concurrent connections to the management API.
const MAX_HTTP_CONNECTIONS: usize = 128;
/// A separate limit, so that unauthenticated metrics connections cannot exhaust the API's.
const MAX_METRICS_CONNECTIONS: usize = 16;

/// The cluster's listener accepts this many nodes' worth of proxied clients.
const MAX_PROXYING_NODES: usize = 8;

/// Runs on the reader thread of each connection.
pub(super) type ConnectionHandler = Arc<dyn Fn(Endpoint, &[ListenerInfo], SocketConnection) + Send + Sync>;

/// What a broker's listeners share.
pub(super) struct ListenerContext<'a> {
    pub config: &'a Config,
    pub data_dir: &'a Path,
    pub tls: Option<&'a ListenerTls>,
    pub cluster_tls: Option<ServerTls>,
    pub threads: &'a ThreadGroup,
    pub memory_budget: &'a MemoryBudget,
    pub handler: ConnectionHandler,
}

/// Set once all listeners are bound.
type BoundListeners = Arc<OnceLock<Vec<ListenerInfo>>>;

/// A broker's listeners.
#[derive(Default)]
pub struct Listeners {
    listeners: Vec<(Endpoint, Listener)>,
    spooler: Option<Arc<OutputSpooler>>,
}

impl Listeners {
    /// Starts the listeners that `config` enables. On error, those already started keep running.
    pub(super) fn start(&mut self, context: &ListenerContext<'_>) -> Result<()> {
        let spool_file = SpoolFile::new(context.data_dir, context.config.disk_free_limit);
        let spooler = OutputSpooler::new(spool_file, context.memory_budget, context.threads);
        self.spooler = Some(Arc::clone(&spooler));
        let bound_listeners = BoundListeners::default();
        let mut infos = Vec::new();
        let result = self.bind_listeners(context, &spooler, &bound_listeners, &mut infos);
        // Set even on error, because an early HTTP request may be blocked on it.
        let infos = bound_listeners.get_or_init(|| infos);
        result?;
        for ListenerInfo { name, address, .. } in infos {
            log::info!("listening for {name} on {address}");
        }
        Ok(())
    }

    fn bind_listeners(
        &mut self,
        context: &ListenerContext<'_>,
        spooler: &Arc<OutputSpooler>,
        bound_listeners: &BoundListeners,
        infos: &mut Vec<ListenerInfo>,
    ) -> Result<()> {
        let ListenerContext { config, memory_budget, threads, .. } = *context;
        // Separate limiters keep the management API reachable when clients reach max_connections.
        let client_limiter = ConnectionLimiter::new(config.max_connections, memory_budget, spooler);
        let http_limiter = ConnectionLimiter::new(MAX_HTTP_CONNECTIONS, memory_budget, spooler);
        let metrics_limiter = ConnectionLimiter::new(MAX_METRICS_CONNECTIONS, memory_budget, spooler);
        let max_cluster_connections =
            (config.max_connections + MAX_HTTP_CONNECTIONS).saturating_mul(MAX_PROXYING_NODES);
        let cluster_limiter = ConnectionLimiter::new(max_cluster_connections, memory_budget, spooler);
        for (endpoint, address) in config.list_endpoints() {
            let limiter = match endpoint {
                Endpoint::Http | Endpoint::HttpTls => &http_limiter,
                Endpoint::Metrics => &metrics_limiter,
                Endpoint::Cluster => &cluster_limiter,
                _ => &client_limiter,
            };
            let service = create_service(endpoint, context, bound_listeners)?;
            let listener = Listener::start(address, service, limiter, threads)
                .map_err(|error| Error::Io(format!("{error} (the setting is {})", endpoint.setting_key())))?;
            infos.push(ListenerInfo {
                name: endpoint.name(),
                address: listener.address(),
                client_limiter: Arc::ptr_eq(limiter, &client_limiter).then(|| Arc::clone(limiter)),
                certificates: context.tls.filter(|_| endpoint.uses_tls()).map(|tls| tls.certificates.clone()),
            });
            self.listeners.push((endpoint, listener));
        }
        Ok(())
    }

    /// Blocks until every socket is closed and every reader thread has exited.
    pub fn stop(&mut self) {
        // In parallel, because each listener waits for a grace period. If a thread cannot be spawned,
        // its listener stops when `clear` drops it.
        thread::scope(|scope| {
            for (_, listener) in &self.listeners {
                let _ =
                    thread::Builder::new().name("hutch-stop".into()).spawn_scoped(scope, || listener.stop());
            }
        });
        self.listeners.clear();
        if let Some(spooler) = self.spooler.take() {
            spooler.stop();
        }
    }

    pub fn address(&self, endpoint: Endpoint) -> Option<SocketAddr> {
        self.listeners
            .iter()
            .find(|(existing, _)| *existing == endpoint)
            .map(|(_, listener)| listener.address())
    }
}

fn create_service(
    endpoint: Endpoint,
    context: &ListenerContext<'_>,
    bound_listeners: &BoundListeners,
) -> Result<Service> {
    let encode_rejection = get_rejection_encoder(endpoint)
        .ok_or_else(|| Error::Config(format!("{} needs hutchmq's `http` feature", endpoint.setting_key())))?;
    let tls = match endpoint {
        Endpoint::Cluster => context.cluster_tls.clone(),
        _ => context.tls.filter(|_| endpoint.uses_tls()).map(|tls| tls.server.clone()),
    };
    let handler = Arc::clone(&context.handler);
    let bound_listeners = Arc::clone(bound_listeners);
    let serve = Box::new(move |connection| handler(endpoint, bound_listeners.wait(), connection));
    Ok(Service { name: endpoint.name(), tls, encode_rejection, serve })
}
