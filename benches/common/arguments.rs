//! The command line and the temporary directory of a benchmark that has named cases.

pub struct Arguments {
    /// Whether `--huge` was given.
    pub includes_huge: bool,
    name_filters: Vec<String>,
}

impl Arguments {
    /// Returns `None` without `--bench`, which is how `cargo test --all-targets` runs the unoptimized binary.
    pub fn parse() -> Option<Self> {
        let (flags, name_filters): (Vec<_>, Vec<_>) =
            std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
        let has_flag = |flag: &str| flags.iter().any(|argument| argument == flag);
        has_flag("--bench").then(|| Self { includes_huge: has_flag("--huge"), name_filters })
    }

    /// Whether `case_name` contains one of the filters, or there are none.
    pub fn is_selected(&self, case_name: &str) -> bool {
        self.name_filters.is_empty() || self.name_filters.iter().any(|word| case_name.contains(word))
    }
}

/// Call it once. The system's temporary directory may be a tmpfs, where fsync does no I/O.
pub fn use_target_temp_dir() {
    tempfile::env::override_temp_dir(env!("CARGO_TARGET_TMPDIR").as_ref()).expect("it is set only here");
}
