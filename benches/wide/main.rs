//! Times each feature of the real binary at its base size and at ten times that, and then checks
//! the targets for memory and latency. Every case verifies its results, and prints Markdown.
//!
//! ```text
//! cargo bench --bench wide                 # everything
//! cargo bench --bench wide -- http groups  # the cases whose names contain one of these words
//! cargo bench --bench wide -- --huge       # also a backlog of 50 million messages
//! ```

#[path = "../common/arguments.rs"]
mod arguments;
mod consuming;
mod fixture;
mod http;
mod jobs;
mod search;
mod storage;
#[path = "../../tests/support/mod.rs"]
mod support;
mod targets;
mod topology;
mod transports;
mod worker;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::arguments::{Arguments, use_target_temp_dir};
use self::fixture::{Rate, Result};
use self::targets::Measurement;

/// The name, the base size, the unit of the size, and the function that runs the case at a given size.
type Case = (&'static str, u64, &'static str, fn(u64) -> Result<Vec<Rate>>);

const CASES: &[Case] = &[
    ("many headers", 20, "headers", consuming::measure_many_headers),
    ("prefetch 1", 2_000, "messages", consuming::measure_prefetch_one),
    ("many consumers", 1_000, "consumers", consuming::measure_many_consumers),
    ("acks out of order", 50_000, "unacked", consuming::measure_acks_out_of_order),
    ("mass requeue", 20_000, "unacked", consuming::measure_mass_requeue),
    ("get", 2_000, "messages", consuming::measure_get),
    ("priorities", 100_000, "messages", jobs::measure_priorities),
    ("ttl", 50_000, "messages", jobs::measure_ttl),
    ("dead letters", 20_000, "messages", jobs::measure_dead_letters),
    ("delays", 50_000, "messages", jobs::measure_delays),
    ("deduplication", 50_000, "keys", jobs::measure_deduplication),
    ("groups", 1_000, "groups", jobs::measure_groups),
    ("typed worker", 200_000, "jobs", worker::measure_worker),
    ("headers routing", 1_000, "bindings", topology::measure_headers_routing),
    ("durable queues", 10_000, "queues", topology::measure_queues),
    ("opening", 300, "times", topology::measure_opening),
    ("concurrent connections", 1_000, "connections", topology::measure_concurrent_connections),
    ("compaction", 20_000, "messages of 1 KiB", storage::measure_compaction),
    ("cold backlog", 30_000, "messages of 1 KiB", storage::measure_cold_backlog),
    ("tls", 30_000, "messages of 1 KiB", transports::measure_tls),
    ("pipes", 100_000, "lines", transports::measure_pipes),
    ("http", 10_000, "queues", http::measure_lists),
];

type Target = (&'static str, fn() -> Result<Vec<Measurement>>);

const TARGETS: &[Target] = &[
    ("empty start", targets::measure_empty_start),
    ("start after kill -9", targets::measure_start_after_kill),
    ("10 million queued", || targets::measure_backlog(10_000_000, 64.0)),
    ("10,000 queues, round-robin", targets::measure_many_queues),
    ("a million delayed, due over 20 s", || targets::measure_million_delayed(20_000)),
    ("a million delayed, due over 5 s", || targets::measure_million_delayed(5_000)),
    ("search a million", search::measure_search),
    ("latency under load", targets::measure_latency_under_load),
];

const HUGE: Target = ("50 million queued", || targets::measure_backlog(50_000_000, 32.0));

fn main() -> Result<()> {
    let Some(arguments) = Arguments::parse() else { return Ok(()) };
    use_target_temp_dir();
    let file_limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit })?;

    println!("| Case | Base size | Rate of | Per second | At ten times the size | Ratio |");
    println!("|---|---|---|--:|--:|--:|");
    for case in CASES.iter().filter(|case| arguments.is_selected(case.0)) {
        run_case(case)?;
    }
    println!("\n| Case | Metric | Measured | Limit | |\n|---|---|--:|--:|---|");
    let targets = TARGETS.iter().chain(arguments.includes_huge.then_some(&HUGE));
    for target in targets.filter(|target| arguments.is_selected(target.0)) {
        run_target(target)?;
    }
    Ok(())
}

fn run_case(case: &Case) -> Result<()> {
    let (name, size, unit, run) = case;
    for (base, scaled) in run(*size)?.iter().zip(run(size * 10)?) {
        let ratio = scaled.per_second / base.per_second;
        let [size, first, second] = [*size as f64, base.per_second, scaled.per_second].map(format_rounded);
        println!("| {name} | {size} {unit} | {} | {first} | {second} | {ratio:.2} |", base.label);
    }
    Ok(())
}

fn run_target(target: &Target) -> Result<()> {
    let (name, run) = target;
    for Measurement { metric, measured, unit, limit } in run()? {
        let status = limit.map_or("", |limit| if measured <= limit { "met" } else { "**missed**" });
        let limit = limit.map_or(String::new(), |limit| format!("{limit} {unit}"));
        println!("| {name} | {metric} | {} {unit} | {limit} | {status} |", format_rounded(measured));
    }
    Ok(())
}

/// Formats `number` with at most three significant digits, as in `12.5k`.
fn format_rounded(number: f64) -> String {
    let (number, suffix) = match number {
        1e6.. => (number / 1e6, "M"),
        1e3.. => (number / 1e3, "k"),
        _ => (number, ""),
    };
    let scale = [1.0, 10.0, 100.0][usize::from(number < 100.0) + usize::from(number < 10.0)];
    format!("{}{suffix}", (number * scale).round() / scale)
}
