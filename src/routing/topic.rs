//! Topic patterns in a trie of words.
//!
//! A key is matched by following all active branches at once, word by word. No node is visited twice
//! for one word, so no pattern can make a match take exponential time.

use foldhash::HashMap;
use slab::Slab;

use super::target_set::TargetSet;

const ROOT: usize = 0;

/// The active nodes of a match in progress. Reused between messages, so that routing does not allocate.
#[derive(Default)]
pub(crate) struct MatchScratch {
    current: Vec<usize>,
    next: Vec<usize>,
}

pub(crate) struct TopicTrie<T> {
    nodes: Slab<Node<T>>,
}

struct Node<T> {
    words: HashMap<Box<[u8]>, usize>,
    star: Option<usize>,
    hash: Option<usize>,
    /// Whether the node is a `#`, which matches any number of words.
    is_hash: bool,
    targets: TargetSet<T>,
}

impl<T> Node<T> {
    fn new(word: &[u8]) -> Self {
        Self {
            words: HashMap::default(),
            star: None,
            hash: None,
            is_hash: word == b"#",
            targets: TargetSet::default(),
        }
    }

    fn get_child(&self, word: &[u8]) -> Option<usize> {
        match word {
            b"*" => self.star,
            b"#" => self.hash,
            _ => self.words.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<usize>) {
        match (word, child) {
            (b"*", _) => self.star = child,
            (b"#", _) => self.hash = child,
            (_, Some(child)) => _ = self.words.insert(word.into(), child),
            (_, None) => _ = self.words.remove(word),
        }
    }

    fn is_unused(&self) -> bool {
        self.targets.is_empty() && self.words.is_empty() && self.star.is_none() && self.hash.is_none()
    }
}

impl<T: Copy + Ord> TopicTrie<T> {
    pub(super) fn new() -> Self {
        Self { nodes: Slab::from_iter([(ROOT, Node::new(b""))]) }
    }

    pub(super) fn insert(&mut self, pattern: &[u8], target: T) {
        let mut node = ROOT;
        for word in split_pattern(pattern) {
            node = self.nodes[node].get_child(word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node::new(word));
                self.nodes[node].set_child(word, Some(child));
                child
            });
        }
        self.nodes[node].targets.insert(target);
    }

    pub(super) fn remove(&mut self, pattern: &[u8], target: T) {
        let mut node = ROOT;
        let mut path = Vec::new();
        for word in split_pattern(pattern) {
            let Some(child) = self.nodes[node].get_child(word) else { return };
            path.push((node, word));
            node = child;
        }
        self.nodes[node].targets.remove(target);
        while let Some((parent, word)) = path.pop()
            && self.nodes[node].is_unused()
        {
            self.nodes.remove(node);
            self.nodes[parent].set_child(word, None);
            node = parent;
        }
    }

    pub(super) fn route(&self, key: &[u8], scratch: &mut MatchScratch, on_match: &mut impl FnMut(T)) {
        let MatchScratch { current, next } = scratch;
        current.clear();
        self.activate_node(ROOT, current);
        for word in split_words(key) {
            next.clear();
            for &index in &*current {
                let node = &self.nodes[index];
                if node.is_hash {
                    next.push(index);
                }
                let by_word = if node.words.is_empty() { None } else { node.words.get(word).copied() };
                for child in [node.star, by_word].into_iter().flatten() {
                    self.activate_node(child, next);
                }
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(current, next);
        }
        for &index in &*current {
            self.nodes[index].targets.visit_targets(on_match);
        }
    }

    /// Adds the node `index` to `active`, and its `#` child, which may match zero words.
    #[inline]
    fn activate_node(&self, index: usize, active: &mut Vec<usize>) {
        active.push(index);
        active.extend(self.nodes[index].hash);
    }
}

/// An empty key has no words, but an empty word between dots is a word.
fn split_words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').skip(usize::from(key.is_empty()))
}

/// `#.#` means the same as `#`, and matching relies on there being none.
fn split_pattern(pattern: &[u8]) -> Vec<&[u8]> {
    let mut words: Vec<_> = split_words(pattern).collect();
    words.dedup_by(|second, first| first == b"#" && second == b"#");
    words
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match pattern {
            [] => key.is_empty(),
            [b"#", rest @ ..] => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
            [word, rest @ ..] => {
                !key.is_empty() && (*word == b"*" || *word == key[0]) && matches(rest, &key[1..])
            }
        }
    }

    fn route_key(trie: &TopicTrie<usize>, key: &str) -> Vec<usize> {
        let mut targets = Vec::new();
        trie.route(key.as_bytes(), &mut MatchScratch::default(), &mut |target| targets.push(target));
        targets.sort_unstable();
        targets
    }

    fn generate_key() -> impl Strategy<Value = String> {
        vec(select(["a", "b", "", "*", "#"].as_slice()), 0..6).prop_map(|words| words.join("."))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn trie_agrees_with_a_backtracking_matcher(patterns in vec((generate_key(), any::<bool>()), 0..12), keys in vec(generate_key(), 20)) {
            let mut trie = TopicTrie::new();
            let numbered = || patterns.iter().enumerate();
            for (target, (pattern, _)) in numbered() {
                trie.insert(pattern.as_bytes(), target);
            }
            for (target, (pattern, _)) in numbered().filter(|(_, (_, kept))| !kept) {
                trie.remove(pattern.as_bytes(), target);
            }
            for key in keys {
                let key_words: Vec<_> = split_words(key.as_bytes()).collect();
                let expected = numbered().filter(|(_, (pattern, kept))| {
                    *kept && matches(&split_words(pattern.as_bytes()).collect::<Vec<_>>(), &key_words)
                });
                prop_assert_eq!(route_key(&trie, &key), expected.map(|(target, _)| target).collect::<Vec<_>>());
            }
            for (target, (pattern, _)) in numbered() {
                trie.remove(pattern.as_bytes(), target);
            }
            prop_assert_eq!(trie.nodes.len(), 1);
        }
    }

    #[test]
    fn pattern_with_many_hashes_avoids_exponential_time() {
        let mut trie = TopicTrie::new();
        trie.insert(format!("{}z", "#.a.".repeat(60)).as_bytes(), 1);
        assert_eq!(route_key(&trie, &"a.".repeat(125)), [0; 0]);
        assert_eq!(route_key(&trie, &format!("{}z", "a.".repeat(125))), [1]);
    }
}
