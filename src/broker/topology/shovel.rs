//! One version of a shovel: its validated definition, and the status that its worker reports.

use std::fmt;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::model::{Result, ShovelConfig, ShovelInfo, ShovelSpec, ShovelState, Table};

/// Each change to a shovel replaces this object, which restarts its worker.
pub(crate) struct Shovel {
    pub spec: ShovelSpec,
    pub config: ShovelConfig,
    status: Mutex<ShovelInfo>,
}

impl Shovel {
    pub(in crate::broker) fn new(spec: ShovelSpec) -> Result<Self> {
        let config = ShovelConfig::parse(&spec.definition)?;
        let status = ShovelInfo {
            spec: ShovelSpec { definition: config.redact_definition(&spec.definition), ..spec.clone() },
            state: if spec.paused { ShovelState::Paused } else { ShovelState::Starting },
            since: SystemTime::now(),
            reason: None,
            forwarded: 0,
            pending: 0,
            remaining: None,
        };
        Ok(Self { spec, config, status: Mutex::new(status) })
    }

    /// Compares regardless of the order of the keys, which differs between exports.
    pub(in crate::broker) fn has_definition(&self, definition: &Table) -> bool {
        let own = &self.spec.definition;
        own.len() == definition.len()
            && own.iter().all(|(key, value)| definition.get(key.as_bytes()) == Some(value))
    }

    pub fn get_info(&self) -> ShovelInfo {
        self.status.lock().clone()
    }

    /// Returns whether `state` or `reason` differs from the previous one.
    pub fn set_state(&self, state: ShovelState, reason: Option<&str>) -> bool {
        let mut status = self.status.lock();
        if status.state == state && status.reason.as_deref() == reason {
            return false;
        }
        if status.state != state {
            status.since = SystemTime::now();
        }
        status.state = state;
        status.reason = reason.map(Into::into);
        true
    }

    pub fn set_counts(&self, forwarded: u64, pending: u64, remaining: Option<u64>) {
        let mut status = self.status.lock();
        status.forwarded = forwarded;
        status.pending = pending;
        status.remaining = remaining;
    }
}

impl fmt::Debug for Shovel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}
