//! Pure matching: which bindings of an exchange match a message.
//!
//! `T` is the type with which the caller identifies a binding's destination.

mod error;
mod hash;
mod headers;
mod target_set;
mod topic;

use foldhash::HashMap;

pub(crate) use self::error::RoutingError;
use self::hash::HashRouter;
use self::headers::HeadersRouter;
use self::target_set::TargetSet;
pub(crate) use self::topic::MatchScratch;
use self::topic::TopicTrie;
use crate::model::{BindingSpec, ExchangeKind, ExchangeSpec, PropertiesView, Table, argument};

/// The bindings of one exchange, indexed for matching. The caller never adds a binding twice.
pub(crate) enum Router<T> {
    Direct(HashMap<Box<[u8]>, TargetSet<T>>),
    Fanout(TargetSet<T>),
    Topic(TopicTrie<T>),
    Headers(HeadersRouter<T>),
    Hash(HashRouter<T>),
}

impl<T: Copy + Ord> Router<T> {
    /// Fails if the arguments of `spec` are invalid for its kind.
    pub fn new(spec: &ExchangeSpec) -> Result<Self, RoutingError> {
        Self::with_kind(spec.kind, &spec.arguments)
    }

    /// Whether all messages with the same routing key match the same bindings.
    pub fn depends_only_on_key(&self) -> bool {
        match self {
            Self::Direct(_) | Self::Fanout(_) | Self::Topic(_) => true,
            Self::Headers(_) => false,
            Self::Hash(router) => router.depends_only_on_key(),
        }
    }

    /// Whether the routing keys in `CC` and `BCC` can match additional bindings.
    pub fn uses_extra_keys(&self) -> bool {
        matches!(self, Self::Direct(_) | Self::Topic(_))
    }

    /// Fails if the key or the arguments of `binding` are invalid for this kind of exchange.
    pub fn check_binding(&self, binding: &BindingSpec) -> Result<(), RoutingError> {
        match self {
            Self::Direct(_) | Self::Fanout(_) | Self::Topic(_) => Ok(()),
            Self::Headers(_) => headers::parse_match_mode(&binding.arguments).map(drop),
            Self::Hash(_) => hash::parse_weight(binding).map(drop),
        }
    }

    /// `binding` must have passed [`Self::check_binding`].
    pub fn add_binding(&mut self, binding: &BindingSpec, target: T) {
        match self {
            Self::Direct(by_key) => by_key.entry(binding.key.as_bytes().into()).or_default().insert(target),
            Self::Fanout(targets) => targets.insert(target),
            Self::Topic(trie) => trie.insert(binding.key.as_bytes(), target),
            Self::Headers(router) => router.add_binding(binding, target),
            Self::Hash(router) => router.add_binding(binding, target),
        }
    }

    pub fn remove_binding(&mut self, binding: &BindingSpec, target: T) {
        match self {
            Self::Direct(by_key) => {
                let Some(targets) = by_key.get_mut(binding.key.as_bytes()) else { return };
                targets.remove(target);
                if targets.is_empty() {
                    by_key.remove(binding.key.as_bytes());
                }
            }
            Self::Fanout(targets) => targets.remove(target),
            Self::Topic(trie) => trie.remove(binding.key.as_bytes(), target),
            Self::Headers(router) => router.remove_binding(binding, target),
            Self::Hash(router) => router.remove_binding(binding, target),
        }
    }

    /// Calls `on_match` with the target of each matching binding. A target may occur more than once.
    #[inline]
    pub fn route(
        &self,
        key: &[u8],
        properties: PropertiesView<'_>,
        scratch: &mut MatchScratch,
        on_match: &mut impl FnMut(T),
    ) {
        match self {
            Self::Direct(by_key) => {
                if let Some(targets) = by_key.get(key) {
                    targets.visit_targets(on_match);
                }
            }
            Self::Fanout(targets) => targets.visit_targets(on_match),
            Self::Topic(trie) => trie.route(key, scratch, on_match),
            Self::Headers(router) => router.route(properties, on_match),
            Self::Hash(router) => {
                if let Some(target) = router.route(key, properties) {
                    on_match(target);
                }
            }
        }
    }

    fn with_kind(kind: ExchangeKind, arguments: &Table) -> Result<Self, RoutingError> {
        Ok(match kind {
            ExchangeKind::Direct => Self::Direct(HashMap::default()),
            ExchangeKind::Fanout => Self::Fanout(TargetSet::default()),
            ExchangeKind::Topic => Self::Topic(TopicTrie::new()),
            ExchangeKind::Headers => Self::Headers(HeadersRouter::new()),
            ExchangeKind::ConsistentHash => Self::Hash(HashRouter::new(arguments)?),
            ExchangeKind::Delayed => {
                let inner_kind = arguments
                    .get(argument::DELAYED_TYPE)
                    .and_then(|kind| kind.as_str()?.parse().ok())
                    .filter(|kind| *kind != ExchangeKind::Delayed)
                    .ok_or(RoutingError::DelayedType)?;
                Self::with_kind(inner_kind, arguments)?
            }
        })
    }
}
