//! Byte counts as text, such as `16 MiB`.

use bytesize::{GIB, KIB, MIB, ParseOptions, TIB};

const BINARY_UNITS: [(&str, u64); 4] = [("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)];

/// Parses `4096`, `16 MiB` or `1.5GB`. The error describes the expected syntax.
///
/// A bare `M` is rejected, because tools disagree on whether it is decimal or binary.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().replace('_', "").replace(char::is_whitespace, " ");
    let unsuffixed = text.strip_suffix(['b', 'B']).unwrap_or(&text);
    // `bytesize` truncates a fractional byte count and saturates on overflow; both are errors here.
    let byte_count = if unsuffixed.ends_with(char::is_alphabetic) {
        let size = ParseOptions::default().reject_short_units().parse(&text).ok();
        size.map(|size| size.as_u64()).filter(|byte_count| *byte_count < u64::MAX)
    } else {
        unsuffixed.trim_end().parse().ok()
    };
    byte_count.ok_or_else(|| "a size in bytes, or with a unit (KiB, MiB, GiB, TiB, kB, MB, GB, TB)".into())
}

/// Formats `byte_count` without rounding, in the largest binary unit that divides it.
pub fn format_size(byte_count: u64) -> String {
    match BINARY_UNITS.iter().find(|(_, factor)| byte_count >= *factor && byte_count.is_multiple_of(*factor))
    {
        Some((unit, factor)) => format!("{} {unit}", byte_count / factor),
        None => byte_count.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_common_size_spellings() {
        for text in ["16 MiB", "16MiB", "16 mib", "16Mi", " 16\u{a0}MiB ", "16_777_216", "16384 KiB"] {
            assert_eq!(parse_size(text), Ok(16 * MIB), "{text}");
        }
        assert_eq!(parse_size("1.5 GB"), Ok(1_500_000_000));
        assert_eq!(parse_size("12 B"), Ok(12));
    }

    #[test]
    fn rejects_ambiguous_and_invalid_sizes() {
        for text in ["16M", "1,5 GiB", "1.5", "1.5 B", "-1", "", "MiB", "1e3", "99999999999 TiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn formatted_size_parses_to_the_same_value() {
        for byte_count in [0, 1, 1000, KIB, 3 * MIB + 1, 5 * TIB, u64::MAX - TIB + 1, u64::MAX] {
            assert_eq!(parse_size(&format_size(byte_count)), Ok(byte_count));
        }
    }
}
