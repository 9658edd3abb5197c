//! Connects the entry points in `hutchmq::fuzzing` to libFuzzer.

use std::fs;
use std::path::Path;

use hutchmq::fuzzing::Target;

/// Defines the fuzzer of one [`Target`].
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        use hutchmq::fuzzing::$name;

        libfuzzer_sys::fuzz_target!(init: $crate::write_seeds(&$name), |input: &[u8]| {
            ($name.run)(input);
        });
    };
}

/// Writes valid seed inputs to the target's cargo-fuzz corpus directory.
pub fn write_seeds(target: &Target) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target.name);
    fs::create_dir_all(&corpus).expect("the corpus can be created");
    for (index, seed) in (target.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("the seed can be written");
    }
}
