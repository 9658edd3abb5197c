//! Counts the connections and channels of each user and vhost, for their limits.
//!
//! They are counted even without a limit, so that a new limit includes those that are already open.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::broker::access::Principal;
use crate::broker::error::LimitError;
use crate::broker::topology::LimitSet;
use crate::model::LimitKind;

type CounterKey = (LimitKind, String);

/// Clones share the same counts. No other lock is acquired under its lock.
#[derive(Clone, Default)]
pub(in crate::broker) struct UsageCounters(Arc<Mutex<HashMap<CounterKey, usize>>>);

/// Counts as one connection or channel until it is dropped.
pub(in crate::broker) struct UsagePermit {
    counters: UsageCounters,
    key: CounterKey,
}

impl UsageCounters {
    /// Fails if `owner` has reached the limit of this `kind` in `limits`. The error names `principal`.
    pub fn acquire_permit(
        &self,
        kind: LimitKind,
        owner: &str,
        principal: &Principal,
        limits: Option<&LimitSet>,
    ) -> Result<UsagePermit, LimitError> {
        let key = (kind, owner.to_owned());
        let mut counts = self.0.lock();
        let count = counts.get(&key).copied().unwrap_or(0);
        if let Some(max_count) = limits.and_then(|limits| limits.get_max_count(kind))
            && count >= max_count
        {
            let user = principal.name().into();
            return Err(match kind {
                LimitKind::UserChannels => LimitError::UserChannels { user, max_count },
                LimitKind::UserConnections => LimitError::UserConnections { user, max_count },
                _ => LimitError::VhostConnections { vhost: key.1, user, max_count },
            });
        }
        counts.insert(key.clone(), count + 1);
        Ok(UsagePermit { counters: self.clone(), key })
    }
}

impl Drop for UsagePermit {
    fn drop(&mut self) {
        let key = (self.key.0, std::mem::take(&mut self.key.1));
        if let Entry::Occupied(mut count) = self.counters.0.lock().entry(key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
