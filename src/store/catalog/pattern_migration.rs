//! Translates format 1's patterns, which are `fancy-regex` on characters with Unicode classes, to
//! format 2's, which are PCRE on bytes.

use std::sync::LazyLock;

use fancy_regex::{Assertion, BacktrackingControlVerb, Expr, LookAround, Regex};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, ClassUnicode, HirKind};

/// The members of a PCRE class that equals format 1's `\w`.
const WORD: &str = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}";
/// Class members that both syntaxes read alike. They abbreviate hundreds of ranges.
const PROPERTIES: [&str; 9] = [
    WORD,
    r"\p{Alphabetic}",
    r"\p{L}",
    r"\p{Lu}",
    r"\p{Ll}",
    r"\p{N}",
    r"\p{Nd}",
    r"\p{P}",
    r"\p{White_Space}",
];

/// Returns a PCRE pattern that matches the same names as the format 1 `pattern`.
///
/// One without an equivalent is logged, and becomes a pattern that matches nothing.
pub(super) fn translate_pattern(pattern: &str) -> String {
    if is_portable(pattern) {
        return pattern.to_owned();
    }
    match Expr::parse_tree(pattern).ok().and_then(|tree| translate_expression(&tree.expr)) {
        Some(translated) => {
            let translated = format!("(*UTF){translated}");
            log::info!("rewrote the pattern {pattern:?} as {translated:?}, its equivalent in PCRE");
            translated
        }
        None => {
            log::error!("the pattern {pattern:?} has no PCRE equivalent and matches nothing; replace it");
            format!(r"(?!)\Q{}\E", pattern.replace(r"\E", r"\E\\E\Q"))
        }
    }
}

/// Whether `pattern` is in a common subset that means the same in both formats.
fn is_portable(pattern: &str) -> bool {
    static PORTABLE: LazyLock<Regex> = LazyLock::new(|| {
        let class = r"\[(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9_]|\\[.-]|\b\.)+-?\]";
        let atom = format!(r"(?:[A-Za-z0-9_ :/@#%=,;!'~<>-]|\\[.\-/*+?|^$(){{}}\[\]\\]|{class})");
        let item = format!(r"(?:{atom}(?:[*+?]|\{{[0-9]+(?:,[0-9]*)?\}})?|[^\x00-\x7F]|\.[*+]|[|^$])");
        let group = r"(?:\((?:\?:)?|\)[*+?]?)";
        // Elsewhere than at the start, a lookahead could be tried in the middle of a character.
        let lookahead = format!(r"(?:\^\(\?[!=]{item}*\))");
        Regex::new(&format!("^{lookahead}?(?:{item}|{group})*$")).expect("the expression is valid")
    });
    // Two of `.+` could divide the bytes of one character between them.
    pattern.matches(".+").count() <= 1 && PORTABLE.is_match(pattern).unwrap_or(false)
}

fn translate_expression(expression: &Expr) -> Option<String> {
    let enclose = |opening: &str, child: &Expr| Some(format!("({opening}{})", translate_expression(child)?));
    let case_flag = |is_caseless: bool, text: String| if is_caseless { format!("(?i:{text})") } else { text };
    Some(match expression {
        Expr::Empty | Expr::KeepOut => String::new(),
        Expr::Any { newline: true, .. } => "(?s:.)".into(),
        Expr::Any { crlf: true, .. } => r"[^\r\n]".into(),
        Expr::Any { .. } => ".".into(),
        Expr::Assertion(assertion) => translate_assertion(*assertion)?,
        Expr::GeneralNewline { unicode: true } => r"\R".into(),
        Expr::Literal { casei, .. } => case_flag(*casei, escape_literal(expression)),
        Expr::Concat(children) => {
            // The parser yields a literal for each character. Adjacent ones share one `(?i:…)`.
            let is_caseless = |child: &Expr| matches!(child, Expr::Literal { casei: true, .. });
            let runs = children.chunk_by(|left, right| is_caseless(left) && is_caseless(right));
            let parts = runs.map(|run| match run {
                [child @ Expr::Alt(_)] => enclose("?:", child),
                [child] => translate_expression(child),
                literals => Some(case_flag(true, literals.iter().map(escape_literal).collect())),
            });
            parts.collect::<Option<_>>()?
        }
        Expr::Alt(children) => {
            children.iter().map(translate_expression).collect::<Option<Vec<_>>>()?.join("|")
        }
        Expr::Group(child) => enclose("", child)?,
        Expr::AtomicGroup(child) => enclose("?>", child)?,
        Expr::LookAround(child, LookAround::LookAhead) => enclose("?=", child)?,
        Expr::LookAround(child, LookAround::LookAheadNeg) => enclose("?!", child)?,
        Expr::LookAround(child, LookAround::LookBehind) => enclose("?<=", child)?,
        Expr::LookAround(child, LookAround::LookBehindNeg) => enclose("?<!", child)?,
        Expr::Repeat { child, lo, hi, greedy } => {
            let atom = match &**child {
                Expr::Any { .. } | Expr::Delegate { .. } | Expr::Group(_) => translate_expression(child)?,
                _ => enclose("?:", child)?,
            };
            let quantifier = match (lo, *hi) {
                (0, 1) => "?".into(),
                (0, usize::MAX) => "*".into(),
                (1, usize::MAX) => "+".into(),
                (_, usize::MAX) => format!("{{{lo},}}"),
                _ => format!("{{{lo},{hi}}}"),
            };
            format!("{atom}{quantifier}{}", if *greedy { "" } else { "?" })
        }
        Expr::Delegate { inner, casei } => translate_class(&parse_class(inner, *casei)?)?,
        Expr::Backref { group, casei } => case_flag(*casei, format!(r"\g{{{group}}}")),
        Expr::SubroutineCall(group) => format!("(?{group})"),
        Expr::ContinueFromPreviousMatchEnd => r"\G".into(),
        Expr::BacktrackingControlVerb(BacktrackingControlVerb::Fail) => "(?!)".into(),
        Expr::Conditional { condition, true_branch, false_branch } => {
            let Expr::BackrefExistsCondition { group, relative_recursion_level: None } = **condition else {
                return None;
            };
            format!("(?({group}){}|{})", enclose("?:", true_branch)?, enclose("?:", false_branch)?)
        }
        _ => return None,
    })
}

fn translate_assertion(assertion: Assertion) -> Option<String> {
    let [after_word, not_after_word, before_word, not_before_word] =
        ["<=", "<!", "=", "!"].map(|kind| format!("(?{kind}[{WORD}])"));
    Some(match assertion {
        Assertion::StartText => "^".into(),
        Assertion::EndText => "$".into(),
        Assertion::EndTextIgnoreTrailingNewlines { crlf: false } => r"(?=\n*\z)".into(),
        Assertion::StartLine { crlf: false } => r"(?<![^\n])".into(),
        Assertion::EndLine { crlf: false } => r"(?![^\n])".into(),
        Assertion::LeftWordBoundary => not_after_word + &before_word,
        Assertion::RightWordBoundary => after_word + &not_before_word,
        Assertion::LeftWordHalfBoundary => not_after_word,
        Assertion::RightWordHalfBoundary => not_before_word,
        Assertion::WordBoundary => format!("(?:{after_word}{not_before_word}|{not_after_word}{before_word})"),
        Assertion::NotWordBoundary => {
            format!("(?:{after_word}{before_word}|{not_after_word}{not_before_word})")
        }
        _ => return None,
    })
}

/// The set of characters that a format 1 class matches.
fn parse_class(class: &str, is_caseless: bool) -> Option<ClassUnicode> {
    let parse = |text: &str| ParserBuilder::new().case_insensitive(is_caseless).build().parse(text).ok();
    match parse(class)?.into_kind() {
        HirKind::Class(Class::Unicode(set)) => Some(set),
        HirKind::Class(Class::Bytes(set)) => set.to_unicode_class(),
        // The parser reduces a class of one character to a literal.
        HirKind::Literal(literal) => {
            let character = str::from_utf8(&literal.0).ok()?.parse().ok()?;
            Some(ClassUnicode::new([regex_syntax::hir::ClassUnicodeRange::new(character, character)]))
        }
        _ => None,
    }
}

/// The shorter of the positive and the negated PCRE class for `set`.
fn translate_class(set: &ClassUnicode) -> Option<String> {
    let mut complement = set.clone();
    complement.negate();
    let candidates = [("", list_members(set)?), ("^", list_members(&complement)?)];
    let (negation, members) = candidates
        .into_iter()
        .filter(|(_, members)| !members.is_empty())
        .min_by_key(|(_, members)| members.len())?;
    Some(format!("[{negation}{members}]"))
}

fn list_members(set: &ClassUnicode) -> Option<String> {
    let mut members = String::new();
    let mut remainder = set.clone();
    for property in PROPERTIES {
        let property_set = parse_class(&format!("[{property}]"), false)?;
        let mut excess = property_set.clone();
        excess.difference(set);
        let mut reduced = remainder.clone();
        reduced.difference(&property_set);
        if excess.ranges().is_empty() && reduced != remainder {
            members.push_str(property);
            remainder = reduced;
        }
    }
    for range in remainder.ranges() {
        members.push_str(&escape_character(range.start()));
        if range.start() != range.end() {
            members.push('-');
            members.push_str(&escape_character(range.end()));
        }
    }
    Some(members)
}

fn escape_literal(literal: &Expr) -> String {
    match literal {
        Expr::Literal { val, .. } => val.chars().map(escape_character).collect(),
        _ => String::new(),
    }
}

/// A literal character, inside or outside a class.
fn escape_character(character: char) -> String {
    match character {
        _ if character.is_alphanumeric() || character == '_' => character.into(),
        _ if character.is_ascii_punctuation() => format!(r"\{character}"),
        _ => format!(r"\x{{{:x}}}", u32::from(character)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PORTABLE_PATTERNS: &str = r".* ^$ ^jobs$ ^amq\.default$ ^(amq\.gen.*|jobs-[a-z0-9_.-]+)$ ^(?!amq\.).*
        ^очередь\..+ ^a{2,3}(?:b|c)?$";
    const OTHER_PATTERNS: &str = r"^\w+$ ^\W+$ ^\d+$ ^\D$ \s ^\S+$ ^.$ ^.{2}$ ^.+.+$ ^[^.]$ ^[\w.-]+$ (?i)^JOBS$
        (?i)^É$ (?i)^[a-z]+$ ^é+$ ^[éa]$ \bjobs\b \Bob \<jobs\> ^\h+$ ^\p{Cyrillic}+$ ^\pL+$ ^[a-z&&[^j]]+$
        ^[\w--\d]+$ ^[[:alpha:]]+$ ^(a)\1$ ^(?<x>a)\k<x>$ (?<!é)(?!é)(?<!^) (?m)^b$ (?s)^a.b$ ^a++a ^\x{e9}$
        ^\u00e9$ ^[.]$ ^(a)?(?(1)a|é)$ ^a{,2}$ (?x)^a#comment ^[\s\S]$ ^(a|é)*?$ ^[^\w]$ \v [a&&b]";
    const NAMES: [&str; 28] = [
        "",
        "a",
        "aa",
        "aab",
        "b",
        ".",
        "é",
        "É",
        "éé",
        "e\u{301}",
        "jobs",
        "JOBS",
        "jobs-eu.1",
        "éjobs",
        "a jobs",
        "amq.default",
        "amq.gen-1",
        "очередь",
        "очередь.é",
        "12",
        "١٢",
        "²",
        "\u{a0}",
        "a\nb",
        "\u{212a}",
        "ff",
        "\u{200d}",
        "\u{c}",
    ];

    #[test]
    fn translated_pattern_matches_the_same_names() {
        for pattern in PORTABLE_PATTERNS.split_whitespace().chain(OTHER_PATTERNS.split_whitespace()) {
            let translated = translate_pattern(pattern);
            let original = Regex::new(pattern).unwrap();
            let pcre = pcre2::bytes::Regex::new(&translated).unwrap();
            for name in NAMES {
                let expected = original.is_match(name).unwrap();
                assert_eq!(
                    pcre.is_match(name.as_bytes()).unwrap(),
                    expected,
                    "{pattern} {translated} {name:?}"
                );
            }
        }
    }

    #[test]
    fn portable_pattern_keeps_its_text() {
        for pattern in PORTABLE_PATTERNS.split_whitespace().chain([""]) {
            assert_eq!(translate_pattern(pattern), pattern);
        }
    }

    #[test]
    fn unicode_class_is_abbreviated() {
        assert_eq!(translate_pattern(r"^q\d+$"), r"(*UTF)^q[\p{Nd}]+$");
        assert_eq!(translate_pattern("(?i)^jobs"), "(*UTF)^(?i:jobs)");
    }

    #[test]
    fn pattern_without_an_equivalent_matches_nothing() {
        let pcre = pcre2::bytes::Regex::new(&translate_pattern(r"(?Rm)^a|\\E|.*")).unwrap();
        assert!(NAMES.iter().all(|name| !pcre.is_match(name.as_bytes()).unwrap()));
    }
}
