//! Measures how long a confirming publisher in one vhost waits during each load in another. Prints Markdown.
//!
//! ```text
//! cargo bench --bench isolation                   # everything
//! cargo bench --bench isolation -- policy fanout  # the cases whose names contain one of these words
//! cargo bench --bench isolation -- --huge         # also the cases with 100,000 durable queues
//! ```

#[path = "../common/arguments.rs"]
mod arguments;
mod loads;
mod probe;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::thread;
use std::time::{Duration, Instant};

use self::arguments::{Arguments, use_target_temp_dir};
use self::loads::Load;
use self::probe::{Probe, Result};
use self::support::Server;

/// How long the probe runs alone before a load.
const BASELINE_DURATION: Duration = Duration::from_secs(2);
/// How long it continues after a load, to cover the background work that the load has started.
const COOLDOWN_DURATION: Duration = Duration::from_secs(5);

/// The name, and the function that prepares the server and returns the load.
type Case = (&'static str, fn(&Server) -> Result<Load>);

const CASES: &[Case] = &[
    ("checkpoint of 10,000 queues", |server| loads::prepare_checkpoint(server, 10_000)),
    ("deletion of a vhost with 10,000 queues", |server| loads::prepare_vhost_deletion(server, 10_000)),
    ("fanout of 8 MiB to 250 queues", loads::prepare_large_fanout),
    ("600 headers through x-match=any", loads::prepare_many_headers),
    ("policy change among 200, over 50,000 queues", loads::prepare_policy_change),
    ("policy with a backtracking pattern", loads::prepare_backtracking_policy),
    ("deletion of an exchange with 100,000 bindings", loads::prepare_exchange_deletion),
    ("topic routing through 10,000 patterns of wildcards", loads::prepare_wildcard_routing),
    ("routing through a chain of 50,000 exchanges", loads::prepare_exchange_chain),
];

const HUGE_CASES: &[Case] = &[
    ("checkpoint of 100,000 queues", |server| loads::prepare_checkpoint(server, 100_000)),
    ("deletion of a vhost with 100,000 queues", |server| loads::prepare_vhost_deletion(server, 100_000)),
];

fn main() -> Result<()> {
    let Some(arguments) = Arguments::parse() else { return Ok(()) };
    use_target_temp_dir();

    println!("| Load | Its duration | Longest confirm before it | Longest confirm during it |");
    println!("|---|--:|--:|--:|");
    for case in CASES.iter().chain(if arguments.includes_huge { HUGE_CASES } else { &[] }) {
        if arguments.is_selected(case.0) {
            run_case(case)?;
        }
    }
    Ok(())
}

fn run_case((name, prepare): &Case) -> Result<()> {
    let server = Server::start();
    let probe = Probe::connect(&server)?;
    let load = prepare(&server)?;
    let (baseline_latency, ()) = probe.measure_max_latency(|| {
        thread::sleep(BASELINE_DURATION);
        Ok(())
    })?;
    let (latency, duration) = probe.measure_max_latency(|| {
        let started_at = Instant::now();
        load()?;
        let duration = started_at.elapsed();
        thread::sleep(COOLDOWN_DURATION);
        Ok(duration)
    })?;
    println!("| {name} | {duration:.1?} | {baseline_latency:.1?} | {latency:.1?} |");
    Ok(())
}
