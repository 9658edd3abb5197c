//! Matching a message's headers against bindings' arguments.
//!
//! Bindings are indexed by the headers that they require, so a message costs a lookup per header
//! rather than a comparison per binding.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use slab::Slab;

use super::error::RoutingError;
use crate::model::{BindingSpec, PropertiesView, RawValue, Table, Text, Value, argument};

/// Maps to pairs of an index in `HeadersRouter::bindings` and an index in that binding's `conditions`.
/// The key `None` matches any value.
type BindingsByFingerprint = HashMap<Option<Vec<u8>>, BTreeSet<(usize, usize)>>;

pub(crate) struct HeadersRouter<T> {
    bindings: Slab<HeadersBinding<T>>,
    /// The candidate bindings for a header, by its name and the fingerprint of its value.
    by_header: HashMap<Text, BindingsByFingerprint>,
    /// The bindings with `x-match=all` and no conditions, which match every message.
    unconditional: BTreeSet<usize>,
    by_identity: BTreeMap<(T, String, Vec<u8>), usize>,
}

struct HeadersBinding<T> {
    target: T,
    /// The expected headers, as names and values.
    conditions: Vec<(Text, Value)>,
    /// How many of `conditions` it is indexed under: one for `x-match=all`, and all for `any`. It matches
    /// if one of these and all the others are satisfied.
    indexed_count: usize,
}

/// One header of the message that is being routed.
struct Header<'a> {
    name: &'a [u8],
    encoded: RawValue<'a>,
    decoded: OnceCell<Value>,
}

impl Header<'_> {
    fn value(&self) -> &Value {
        self.decoded.get_or_init(|| self.encoded.decode())
    }
}

/// The parsed `x-match` argument.
pub(super) struct MatchMode {
    requires_all: bool,
    /// Whether arguments with the prefix `x-` are conditions too.
    includes_x_headers: bool,
}

impl MatchMode {
    const DEFAULT: Self = Self { requires_all: true, includes_x_headers: false };
}

pub(super) fn parse_match_mode(arguments: &Table) -> Result<MatchMode, RoutingError> {
    let Some(value) = arguments.get(argument::MATCH) else { return Ok(MatchMode::DEFAULT) };
    match value.as_str() {
        Some("all") => Ok(MatchMode::DEFAULT),
        Some("any") => Ok(MatchMode { requires_all: false, includes_x_headers: false }),
        Some("all-with-x") => Ok(MatchMode { requires_all: true, includes_x_headers: true }),
        Some("any-with-x") => Ok(MatchMode { requires_all: false, includes_x_headers: true }),
        _ => Err(RoutingError::MatchMode { value: value.clone() }),
    }
}

impl<T: Copy + Ord> HeadersRouter<T> {
    pub(super) fn new() -> Self {
        Self {
            bindings: Slab::new(),
            by_header: HashMap::default(),
            unconditional: BTreeSet::new(),
            by_identity: BTreeMap::new(),
        }
    }

    pub(super) fn add_binding(&mut self, spec: &BindingSpec, target: T) {
        let MatchMode { requires_all, includes_x_headers } =
            parse_match_mode(&spec.arguments).unwrap_or(MatchMode::DEFAULT);
        let is_condition = |name: &Text| {
            *name != argument::MATCH && (includes_x_headers || !name.as_bytes().starts_with(b"x-"))
        };
        let conditions = spec.arguments.iter().filter(|(name, _)| is_condition(name));
        let mut conditions: Vec<_> = conditions.map(|(name, value)| (name.clone(), value.clone())).collect();
        // The most selective condition, which the fewest other bindings share, comes first.
        conditions.sort_by_cached_key(|(name, value)| {
            self.by_header
                .get(name)
                .and_then(|by_value| by_value.get(&compute_fingerprint(value)))
                .map(BTreeSet::len)
        });
        let indexed_count = if requires_all { conditions.len().min(1) } else { conditions.len() };
        let index = self.bindings.vacant_key();
        for (condition_index, (name, value)) in conditions[..indexed_count].iter().enumerate() {
            self.by_header
                .entry(name.clone())
                .or_default()
                .entry(compute_fingerprint(value))
                .or_default()
                .insert((index, condition_index));
        }
        if requires_all && conditions.is_empty() {
            self.unconditional.insert(index);
        }
        self.by_identity.insert(compute_identity(spec, target), index);
        self.bindings.insert(HeadersBinding { target, conditions, indexed_count });
    }

    pub(super) fn remove_binding(&mut self, spec: &BindingSpec, target: T) {
        let Some(index) = self.by_identity.remove(&compute_identity(spec, target)) else { return };
        let binding = self.bindings.remove(index);
        self.unconditional.remove(&index);
        for (condition_index, (name, value)) in binding.conditions[..binding.indexed_count].iter().enumerate()
        {
            let Some(by_value) = self.by_header.get_mut(name) else { continue };
            let fingerprint = compute_fingerprint(value);
            let Some(indexes) = by_value.get_mut(&fingerprint) else { continue };
            indexes.remove(&(index, condition_index));
            if indexes.is_empty() {
                by_value.remove(&fingerprint);
            }
            if by_value.is_empty() {
                self.by_header.remove(name);
            }
        }
    }

    pub(super) fn route(&self, properties: PropertiesView<'_>, on_match: &mut impl FnMut(T)) {
        for index in &self.unconditional {
            on_match(self.bindings[*index].target);
        }
        if self.by_header.is_empty() {
            return;
        }
        let headers = list_sorted_headers(properties);
        let is_satisfied = |(name, expected): &(Text, Value)| {
            let index = headers
                .binary_search_by_key(&to_sort_key(name.as_bytes()), |header| to_sort_key(header.name));
            index.is_ok_and(|index| is_match(expected, headers[index].value()))
        };
        for header in &headers {
            let Some(by_value) = self.by_header.get(header.name) else { continue };
            let fingerprints = [compute_fingerprint(header.value()), None];
            let candidates = fingerprints.iter().filter_map(|fingerprint| by_value.get(fingerprint));
            for &(index, condition_index) in candidates.flatten() {
                let HeadersBinding { target, conditions, indexed_count, .. } = &self.bindings[index];
                if is_match(&conditions[condition_index].1, header.value())
                    && conditions[*indexed_count..].iter().all(is_satisfied)
                {
                    on_match(*target);
                }
            }
        }
    }
}

/// Returns the first header of each name. As in RabbitMQ, `BCC` is removed before headers are matched.
fn list_sorted_headers(properties: PropertiesView<'_>) -> Vec<Header<'_>> {
    let visible = properties.headers().filter(|(name, _)| *name != argument::BCC.as_bytes());
    let mut headers: Vec<_> =
        visible.map(|(name, encoded)| Header { name, encoded, decoded: OnceCell::new() }).collect();
    headers.sort_by_key(|header| to_sort_key(header.name));
    headers.dedup_by_key(|header| header.name);
    headers
}

/// The length comes first, because it is cheaper to compare.
fn to_sort_key(name: &[u8]) -> (usize, &[u8]) {
    (name.len(), name)
}

fn compute_identity<T>(spec: &BindingSpec, target: T) -> (T, String, Vec<u8>) {
    (target, spec.key.clone(), spec.arguments.to_bytes().unwrap_or_default())
}

/// Compares as RabbitMQ does: the width of a number is ignored, but an integer never equals a float.
fn is_match(expected: &Value, header: &Value) -> bool {
    #[cfg(test)]
    tests::COMPARISON_COUNT.set(tests::COMPARISON_COUNT.get() + 1);
    match (expected, header) {
        (Value::Void, _) => true,
        (Value::Text(text), Value::Bytes(bytes)) | (Value::Bytes(bytes), Value::Text(text)) => {
            text.as_bytes() == bytes
        }
        (Value::F32(_) | Value::F64(_), Value::F32(_) | Value::F64(_)) => {
            expected.as_f64() == header.as_f64()
        }
        (Value::Timestamp(seconds), _)
            if header.as_i64().is_some_and(|number| u64::try_from(number) == Ok(*seconds)) =>
        {
            true
        }
        _ => expected == header || expected.as_i64().is_some_and(|number| header.as_i64() == Some(number)),
    }
}

/// A fingerprint that equivalent values share, or `None` for a void, which any value satisfies.
fn compute_fingerprint(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Void => None,
        Value::Text(text) => Some(text.as_bytes().to_vec()),
        Value::Bytes(bytes) => Some(bytes.clone()),
        Value::Timestamp(seconds) => Some((*seconds as f64).to_be_bytes().to_vec()),
        // Adding zero turns -0 into 0.
        other => Some(other.as_f64().map_or(Vec::new(), |number| (number + 0.0).to_be_bytes().to_vec())),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::model::{Envelope, Properties};

    thread_local! {
        pub(super) static COMPARISON_COUNT: Cell<usize> = const { Cell::new(0) };
    }

    fn is_routed(mode: &str, mut conditions: Table, headers: Table) -> bool {
        conditions.insert(argument::MATCH, mode);
        let spec = BindingSpec { arguments: conditions, ..BindingSpec::queue("jobs", "events") };
        let mut router = HeadersRouter::new();
        router.add_binding(&spec, 0);
        let properties = Properties { headers: Some(headers), ..Properties::default() };
        let message = Envelope::new(b"events", b"", &properties, b"").unwrap();
        let mut has_match = false;
        router.route(message.properties(), &mut |_| has_match = true);
        router.remove_binding(&spec, 0);
        assert!(router.by_header.is_empty());
        has_match
    }

    #[test]
    fn each_condition_is_compared_at_most_once() {
        let create_table = |value| (0..600).map(|index| (format!("h{index}"), value)).collect::<Table>();
        // `true` and `false` have the same fingerprint, so every header selects the binding.
        for (mode, value, expected_count) in
            [("any", false, 600), ("any", true, 600), ("all", true, 600), ("all", false, 1)]
        {
            COMPARISON_COUNT.set(0);
            assert_eq!(is_routed(mode, create_table(true), create_table(value)), value);
            assert_eq!(COMPARISON_COUNT.get(), expected_count);
        }
    }

    #[test]
    fn only_the_first_header_of_a_name_is_matched() {
        for mode in ["any", "all"] {
            let headers = || Table::from_iter([("size", 1), ("other", 0), ("size", 2)]);
            assert!(is_routed(mode, Table::from_iter([("size", 1)]), headers()));
            assert!(!is_routed(mode, Table::from_iter([("size", 2)]), headers()));
        }
    }
}
