//! The composition root: builds the broker's parts, starts them and stops them.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::access::{AuditRecord, Authenticator, LoginOrigin, Principal};
use super::admin::{Admin, AdminServices};
use super::error::BrokerError;
use super::metrics::BrokerMetrics;
use super::mover::{MessageMover, QueueDeleter, Rerouter};
use super::publish::Publisher;
use super::scheduler::Scheduler;
use super::session::{ClientInfo, Session, SessionRegistry};
use super::session_context::SessionServices;
use super::settings::{Limits, Settings};
use super::shovel_registry::ShovelRegistry;
use super::sink::Sink;
use super::stall::StallMonitor;
use super::topology::describe_new_user;
use super::topology_manager::{TopologyManager, create_seed_rows};
use super::vhost::{Vhost, VhostServices};
use crate::memory::{MemoryBudget, compute_history_limit};
use crate::model::{Error, Result};
use crate::queue::{BrokerHistory, DiscardLog, DispatchLimiter, MoveHandler, QueueServices};
use crate::store::{Disk, RecoveredState, Row, StoreRuntime, load_clock};
use crate::threads::{Clock, Executors, ThreadGroup, ThreadPool};

/// How long a shutdown waits for the connections to close their sessions.
const SESSION_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A running broker without its listeners.
pub(crate) struct Core {
    limits: Limits,
    executors: Arc<Executors>,
    authenticator: Arc<Authenticator>,
    topology: Arc<TopologyManager>,
    sessions: SessionRegistry,
    vhost_services: Arc<VhostServices>,
    admin_services: Arc<AdminServices>,
    store_runtime: StoreRuntime,
    /// Locked throughout the shutdown, so that a concurrent call waits for it.
    is_stopped: Mutex<bool>,
}

impl Core {
    /// Recovers the data directory and starts the broker's threads.
    pub fn open(mut settings: Settings, disk: Arc<dyn Disk>) -> Result<Arc<Self>> {
        let saved_clock = load_clock(&disk, &settings.store.data_dir);
        let clock = Clock::with_source(Arc::clone(&settings.time_source), saved_clock);
        let executors = Executors::start(settings.workers, clock)?;
        let authenticator = Arc::new(Authenticator::new());

        // Taken out of `settings`, so that the cleartext password does not outlive the start.
        let first_user = settings.first_user.take();
        let mut seed_records = Vec::new();
        let seed = || {
            let mut rows = create_seed_rows(first_user.as_ref(), &authenticator)?;
            if first_user.is_none() && !settings.creates_guest {
                rows.retain(|row| !matches!(row, Row::User(_) | Row::Permission(_)));
            }
            for row in &rows {
                if let Row::User(user) = row {
                    seed_records.push(describe_new_user(user));
                }
            }
            Ok(rows)
        };
        let (store_runtime, recovered) =
            StoreRuntime::open(&settings.store, disk, &executors, seed).inspect_err(|_| executors.stop())?;
        // Only now, because the store can refuse a directory after it has called `seed`.
        for record in seed_records {
            record.log_as_broker();
        }
        Self::start(settings, executors, authenticator, store_runtime, recovered)
    }

    /// Opens the `recovered` queues, and starts `store_runtime`. After an error, nothing is left running.
    pub(super) fn start(
        settings: Settings,
        executors: Arc<Executors>,
        authenticator: Arc<Authenticator>,
        store_runtime: StoreRuntime,
        recovered: RecoveredState,
    ) -> Result<Arc<Self>> {
        let metrics = Arc::new(BrokerMetrics::default());
        let health = &executors.health;
        let store = Arc::clone(store_runtime.store());

        let limits = settings.limits;
        let rerouter = Rerouter::new(&executors);
        // The queues call up into the mover through this weak reference.
        let mover = Arc::new_cyclic(|mover: &Weak<MessageMover>| {
            let services = Arc::new(QueueServices {
                store: Arc::clone(&store),
                executors: Arc::clone(&executors),
                discard_log: DiscardLog::default(),
                history: BrokerHistory::new(
                    &executors,
                    compute_history_limit(settings.store.memory_limit_bytes),
                ),
                topology_generation: AtomicU64::new(0),
                dispatch_limiter: DispatchLimiter::new(settings.workers),
                move_handler: Weak::clone(mover) as Weak<dyn MoveHandler>,
            });
            let listener = Arc::clone(&rerouter);
            let on_change = move || listener.on_topology_change();
            let topology = Arc::new(TopologyManager::new(&services, &metrics, health, limits, on_change));
            MessageMover::new(&topology, &store, &rerouter, &executors)
        });
        let topology = Arc::clone(mover.topology());
        topology.history().sweep_task.bind(&topology, |topology| topology.sweep_history());
        let publisher = Arc::new(Publisher::new(&topology, &store, &metrics, &executors, limits));
        let scheduler = Arc::new(Scheduler {
            topology: Arc::clone(&topology),
            publisher: Arc::clone(&publisher),
            store: Arc::clone(&store),
            executors: Arc::clone(&executors),
        });
        let sessions = SessionRegistry::default();
        let stall_monitor = StallMonitor::new(&executors);
        let vhost_services = Arc::new(VhostServices {
            topology: Arc::clone(&topology),
            publisher,
            mover,
            scheduler: Arc::clone(&scheduler),
            stall_monitor: Arc::clone(&stall_monitor),
            store: Arc::clone(&store),
            metrics: Arc::clone(&metrics),
            health: Arc::clone(health),
        });
        let admin_services = Arc::new(AdminServices {
            topology: Arc::clone(&topology),
            sessions: sessions.clone(),
            scheduler,
            authenticator: Arc::clone(&authenticator),
            stall_monitor,
            store,
            store_options: settings.store,
            cluster: settings.cluster,
            metrics,
            clock: executors.clock().clone(),
            health: Arc::clone(&executors.health),
        });
        let core = Arc::new(Self {
            limits,
            executors,
            authenticator,
            topology,
            sessions,
            vhost_services,
            admin_services,
            store_runtime,
            is_stopped: Mutex::new(false),
        });
        if let Err(error) = core
            .topology
            .load(recovered)
            .map_err(Error::from)
            .and_then(|()| core.store_runtime.start(core.threads()))
        {
            return core.shutdown().and(Err(error));
        }
        core.topology.visit_vhosts(|vhost| {
            for entry in vhost.queues.iter() {
                entry.queue.start_maintenance();
            }
        });
        core.vhost_services.scheduler.start_tasks();
        Ok(core)
    }

    /// Returns the group in which every thread of the broker must be spawned.
    pub fn threads(&self) -> &ThreadGroup {
        &self.executors.threads
    }

    /// Returns the fixed pool, whose jobs never block.
    pub fn workers(&self) -> &ThreadPool {
        &self.executors.workers
    }

    /// Returns the pool for [`Pending::Blocking`](crate::threads::Pending::Blocking) work.
    pub fn blocking_pool(&self) -> &ThreadPool {
        &self.executors.blocking_pool
    }

    pub fn memory_budget(&self) -> &MemoryBudget {
        self.store_runtime.store().flow_control.memory_budget()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    #[cfg(feature = "http")]
    pub fn cluster(&self) -> &super::cluster::ClusterHandle {
        &self.admin_services.cluster
    }

    /// Whether a shutdown has begun, or the leadership has ended.
    #[cfg(feature = "http")]
    pub fn is_stopping(&self) -> bool {
        self.executors.health.is_stopping()
    }

    /// Verifies the password of `user`. Blocks for a hash unless `password` has been verified before.
    pub fn log_in(&self, user: &str, password: &[u8], origin: LoginOrigin) -> Result<Principal, BrokerError> {
        let find_credential = || match self.topology.get_users().get_user(user) {
            Ok(user) => Ok(Some(Arc::clone(&user.credential))),
            Err(_) if self.executors.health.is_stopping() => Err(BrokerError::ShuttingDown),
            Err(_) => Ok(None),
        };
        let result = self.authenticator.authenticate(user, password, origin, find_credential);
        result.map_err(|error| self.attribute_to_shutdown(error))
    }

    /// A shutdown unloads the users and the vhosts. They must not be reported as missing, because clients would
    /// then stop reconnecting.
    fn attribute_to_shutdown(&self, error: BrokerError) -> BrokerError {
        if self.executors.health.is_stopping() { BrokerError::ShuttingDown } else { error }
    }

    pub fn shovels(&self) -> ShovelRegistry<'_> {
        ShovelRegistry(&self.topology)
    }

    pub fn create_admin(&self, principal: &Principal) -> Admin {
        Admin::new(&self.admin_services, principal)
    }

    /// Returns a handle on the vhost `name` that belongs to no connection.
    pub fn open_vhost(&self, principal: &Principal, name: &str) -> Result<Vhost, BrokerError> {
        Vhost::open(&self.vhost_services, principal, name)
    }

    pub fn open_session(
        &self,
        principal: &Principal,
        vhost: &str,
        client: ClientInfo,
        sink: Arc<dyn Sink>,
    ) -> Result<Session, BrokerError> {
        let lock = self.topology.find_vhost(vhost).map_err(|error| self.attribute_to_shutdown(error))?;
        let VhostServices { publisher, stall_monitor, store, metrics, .. } = &*self.vhost_services;
        let services = Arc::new(SessionServices {
            topology: Arc::clone(&lock),
            topology_manager: Arc::clone(&self.topology),
            publisher: Arc::clone(publisher),
            queue_deleter: QueueDeleter::new(&self.topology, &self.executors),
            stall_monitor: Arc::clone(stall_monitor),
            store: Arc::clone(store),
            executors: Arc::clone(&self.executors),
            metrics: Arc::clone(metrics),
            limits: self.limits,
            memory_limit_bytes: self.admin_services.store_options.memory_limit_bytes,
            memory_budget: self.memory_budget().clone(),
        });
        let create_vhost = |id| Vhost::new(&self.vhost_services, principal, lock, Some(id));
        Session::open(&self.sessions, &services, principal, client, sink, create_vhost).inspect_err(|error| {
            if let (BrokerError::Access(denial), Some(peer)) = (error, principal.peer()) {
                AuditRecord::log_refused_login(principal.name(), peer, denial);
            }
        })
    }

    /// Returns `Ok` until an fsync fails or a thread panics.
    pub fn check_health(&self) -> Result<()> {
        self.executors.health.check()
    }

    pub fn on_failure(&self, callback: impl FnOnce(Error) + Send + 'static) {
        self.executors.health.on_failure(callback);
    }

    /// Rejects new sessions and asks the open ones to close. Does not wait for them.
    pub fn begin_shutdown(&self) {
        self.close_sessions("the broker is shutting down");
    }

    /// Like [`Self::begin_shutdown`], with the `reason` that clients receive.
    pub fn close_sessions(&self, reason: &str) {
        if self.executors.health.mark_stopping() {
            self.sessions.close_matching(|_| true, reason);
        }
    }

    /// Writes a final checkpoint, joins every thread and unlocks the data directory.
    pub fn shutdown(&self) -> Result<()> {
        let mut is_stopped = self.is_stopped.lock();
        if !std::mem::replace(&mut *is_stopped, true) {
            self.begin_shutdown();
            self.sessions.wait_until_empty(SESSION_CLOSE_TIMEOUT);
            self.topology.visit_vhosts(|vhost| {
                for entry in vhost.queues.iter() {
                    entry.queue.close();
                }
            });
            stop_store(&self.store_runtime, &self.executors);
            // Frees the queues now, because connection handles may outlive the shutdown.
            self.topology.unload();
        }
        self.check_health()
    }
}

/// Stops the store, joins every thread of `executors`, and closes the files.
pub(super) fn stop_store(store_runtime: &StoreRuntime, executors: &Executors) {
    // Before the store, so that no deadline starts a task during the final checkpoint.
    executors.timer.stop();
    store_runtime.stop();
    executors.stop();
    store_runtime.close();
}

/// Validates the user `name` and hashes `password` without a running broker. Blocks.
#[cfg(feature = "cli")]
pub(crate) fn hash_user_password(name: &str, password: crate::Password) -> crate::Result<crate::Password> {
    super::topology::check_name(crate::model::Entity::User, name)?;
    Ok(Authenticator::new().hash_for_storage(password)?)
}
