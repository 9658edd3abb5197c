//! Prints a run's measurements as text or JSON.

use std::time::Duration;

use serde_json::json;

use super::driver::Measurements;
use super::workload::Plan;
use crate::cli::failure::Result;
use crate::cli::options::Options;
use crate::cli::output::{self, format_count, format_number};
use crate::json::Json;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

pub fn print_report(options: &Options, plan: &Plan, measurements: &Measurements) -> Result<()> {
    let Measurements {
        published,
        publish_duration: publishing,
        delivered,
        delivery_duration: delivering,
        latency_nanos,
    } = measurements;
    // With `--backlog`, latency only measures the length of the backlog.
    let latencies = (!plan.flags.backlog)
        .then(|| PERCENTILES.map(|(name, quantile)| (name, latency_nanos.value_at_quantile(quantile))));
    if options.json {
        return output::print(json!({
            "published": published,
            "publish_seconds": publishing.as_secs_f64(),
            "publish_rate": compute_rate(*published, *publishing),
            "delivered": delivered,
            "deliver_seconds": delivering.as_secs_f64(),
            "deliver_rate": compute_rate(*delivered, *delivering),
            "latency_micros": latencies.map(|percentiles| Json::from_iter(percentiles.map(|(name, nanos)| (name, nanos as f64 / 1e3)))),
            "latency_samples": latency_nanos.len(),
        }));
    }
    for (label, messages, duration) in
        [("published", *published, *publishing), ("delivered", *delivered, *delivering)]
    {
        let rate = compute_rate(messages, duration);
        let messages = format_count(messages, "message");
        let volume = indicatif::HumanBytes(rate.saturating_mul(plan.flags.size as u64));
        output::print(format!(
            "{label}  {} per second ({volume}/s): {messages} in {duration:.2?}",
            format_number(rate)
        ))?;
    }
    if let Some(latencies) = latencies {
        let latencies = latencies.map(|(name, nanos)| format!("{name} {:.1?}", Duration::from_nanos(nanos)));
        output::print(format!("latency    {}", latencies.join("  ")))?;
    }
    output::print("verified   no message was lost, duplicated, reordered or corrupted")
}

fn compute_rate(messages: u64, duration: Duration) -> u64 {
    (messages as f64 / duration.as_secs_f64()).round() as u64
}
