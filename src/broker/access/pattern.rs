//! The regular expressions of permissions and policies: PCRE on bytes, as in RabbitMQ.

use std::borrow::Cow;
use std::sync::LazyLock;

use pcre2::bytes::Regex;

use crate::broker::error::AccessError;
use crate::model::Result;

pub(super) const MAX_PATTERN_BYTES: usize = 16 * 1024;
/// The `pcre2` crate has no setters for these limits, so they precede each pattern. PCRE counts match
/// steps for each start offset, of which a name has at most 256. The heap limit is in KiB.
const LIMITS: &str = "(*LIMIT_MATCH=20000)(*LIMIT_HEAP=1024)";

#[derive(Debug)]
pub(crate) enum Pattern {
    MatchAll,
    MatchNone,
    Regex(Box<Regex>),
}

impl Pattern {
    /// Compiles `pattern`. `label` names it in error messages.
    pub fn new(label: &str, pattern: &str) -> Result<Self> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(
                AccessError::PatternTooLong { label: label.into(), max_bytes: MAX_PATTERN_BYTES }.into()
            );
        }
        Self::compile(label, pattern)
    }

    /// Compiles a `pattern` from the catalog, which must not prevent a start. If it does not compile, as
    /// with another version of PCRE, it is logged and matches nothing.
    pub fn from_stored(label: &str, pattern: &str) -> Result<Self> {
        Self::compile(label, pattern).or_else(|error| {
            log::error!("{error}; it matches nothing until it is replaced");
            Ok(Self::MatchNone)
        })
    }

    fn compile(label: &str, pattern: &str) -> Result<Self> {
        if pattern == ".*" {
            return Ok(Self::MatchAll);
        }
        // A later limit would replace the one in `LIMITS`.
        if pattern.starts_with("(*") && pattern.contains("(*LIMIT_") {
            return Err(AccessError::PatternSetsLimit { label: label.into(), pattern: pattern.into() }.into());
        }
        // No JIT: it needs executable memory, which the systemd unit denies.
        let regex = Regex::new(&format!("{LIMITS}{}", escape_class_hyphens(pattern))).map_err(|error| {
            let message = error.to_string();
            let cause = message.splitn(3, ": ").last().unwrap_or_default();
            let offset = error.offset().unwrap_or(0).saturating_sub(LIMITS.len());
            AccessError::InvalidPattern {
                label: label.into(),
                pattern: pattern.into(),
                cause: cause.into(),
                offset,
            }
        })?;
        Ok(Self::Regex(Box::new(regex)))
    }

    /// Returns whether the pattern matches anywhere in `name`. Returns false if the search exceeds a limit.
    #[inline]
    pub fn matches(&self, name: impl AsRef<[u8]>) -> bool {
        self.try_match(name).unwrap_or(false)
    }

    /// As [`Self::matches`], but fails if the search exceeds a limit.
    #[inline]
    pub fn try_match(&self, name: impl AsRef<[u8]>) -> Result<bool, pcre2::Error> {
        let name = name.as_ref();
        match self {
            Self::MatchAll => Ok(true),
            Self::MatchNone => Ok(false),
            // PCRE's `$` also matches before a final line feed, so `^jobs$` would cover "jobs\n".
            // With a second line feed appended, it matches at the end of `name` but not before.
            Self::Regex(regex) => Ok(regex.is_match(name)?
                && (!name.ends_with(b"\n") || regex.is_match(&[name, b"\n"].concat())?)),
        }
    }
}

/// RabbitMQ's PCRE reads the hyphen of `[\w-.]` as a literal, and PCRE2 rejects it as a range. This
/// escapes each hyphen that follows a character type, which changes nothing outside a class.
fn escape_class_hyphens(pattern: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<fancy_regex::Regex> = LazyLock::new(|| {
        let character_type = r"\\[dDhHsSvVwW]|\\[pP](?:\{[^}]*\}|[A-Z])|:\]";
        // The last two alternatives skip quoted text and other escapes.
        fancy_regex::Regex::new(&format!(r"(?s)({character_type})-|\\Q.*?(?:\\E|$)|\\."))
            .expect("the expression is valid")
    });
    TOKEN.replace_all(pattern, |token: &fancy_regex::Captures<'_, str>| match token.get(1) {
        Some(character_type) => format!(r"{}\-", character_type.as_str()),
        None => token[0].to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile_pattern(pattern: &str) -> Pattern {
        Pattern::new("read", pattern).unwrap()
    }

    #[test]
    fn syntax_is_pcre_and_subject_is_bytes() {
        for (pattern, matching_name, other_name) in [
            (r"^[\w-.]+$", "jobs.eu-1", "jobs:eu"),
            (r"^\Qjobs(1).eu\E$", "jobs(1).eu", "jobs1xeu"),
            (r"^[[:digit:]-z\pL-.]+$", "1-a.", ":"),
            (r"^\Q\w-\E[\\d-f]$", r"\w-e", r"\w--"),
            (r"^\w+$", "jobs", "очередь"),
            (r"^..$", "é", "éé"),
            (r"(*UTF)^..$", "éé", "é"),
            (r"^(?!amq\.)", "jobs", "amq.topic"),
            (r"^jobs$", "jobs", "jobs\n"),
            (r"^jobs", "jobs\n", "\njobs"),
        ] {
            let compiled = compile_pattern(pattern);
            assert!(compiled.matches(matching_name) && !compiled.matches(other_name), "{pattern}");
        }
    }

    #[test]
    fn exponential_search_stops_at_the_match_limit() {
        let (pattern, name) = (compile_pattern("^(a|aa)+$"), "a".repeat(25) + "!");
        assert!(pattern.try_match(&name).unwrap_err().to_string().contains("match limit"));
        assert!(!pattern.matches(&name));
        assert!(pattern.matches("a".repeat(255)));
        assert!(Pattern::new("read", "(*UTF)(*LIMIT_MATCH=9999999)a").is_err());
    }

    #[test]
    fn invalid_pattern_is_rejected_unless_it_is_stored() {
        let error = Pattern::new("read", "ab(").err().unwrap().to_string();
        assert!(error.ends_with("expression: missing closing parenthesis at offset 3"), "{error}");
        assert!(!Pattern::from_stored("read", "ab(").unwrap().matches("ab("));
    }
}
