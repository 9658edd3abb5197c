//! The health check for certificates that expire soon.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::json;

use super::health::{normalize_protocol, render_check_result};
use crate::http::context::{NodeContext, PathParams};
use crate::http::host;
use crate::http::response::{HttpError, HttpResult};
use crate::json::Json;
use crate::net::{CertificateFile, ListenerInfo};

const DAY_SECONDS: u64 = 24 * 60 * 60;

pub(super) fn check_expiration(context: &mut NodeContext) -> HttpResult {
    let period = parse_period(&context.path_params)?;
    let node_name = host::format_own_name(context.node.get_cluster_status().as_ref());
    let describe_listener = |listener| expiring_listener_to_json(listener, &node_name, period);
    let expiring: Vec<_> = context.listeners.iter().filter_map(describe_listener).collect();
    if expiring.is_empty() {
        return render_check_result(None, json!({}));
    }
    render_check_result(Some("Certificates expiring".into()), json!({ "expired": expiring }))
}

fn parse_period(params: &PathParams) -> HttpResult<Duration> {
    let within = params.get_param("within");
    let unit_count: u32 = within.parse().map_err(|_| {
        HttpError::bad_request(format!("the period {within:?} must be an integer from 0 to {}", u32::MAX))
    })?;
    let unit_seconds = match params.get_param("unit").to_ascii_lowercase().as_str() {
        "days" => DAY_SECONDS,
        "weeks" => 7 * DAY_SECONDS,
        "months" => 365 * DAY_SECONDS / 12,
        "years" => 365 * DAY_SECONDS,
        unit => {
            return Err(HttpError::bad_request(format!(
                "the unit {unit:?} must be days, weeks, months or years"
            )));
        }
    };
    Ok(Duration::from_secs(u64::from(unit_count) * unit_seconds))
}

/// Returns `None` unless a certificate of `listener` expires within `period`.
fn expiring_listener_to_json(listener: &ListenerInfo, node_name: &str, period: Duration) -> Option<Json> {
    let certificates = listener.certificates.as_ref()?.get();
    let client_ca = certificates.client_ca.as_ref();
    let chain_times = format_expiry_times(&certificates.chain, period);
    let client_ca_times = client_ca.map(|file| format_expiry_times(file, period)).unwrap_or_default();
    (!chain_times.is_empty() || !client_ca_times.is_empty()).then(|| {
        json!({
            "node": node_name,
            "protocol": normalize_protocol(listener.name),
            "interface": listener.address.ip(),
            "port": listener.address.port(),
            "certfile": certificates.chain.path.to_string_lossy(),
            "cacertfile": client_ca.map(|file| file.path.to_string_lossy()),
            "certfile_expires_on": chain_times,
            "cacertfile_expires_on": client_ca_times,
        })
    })
}

/// Returns the times in UTC, of the certificates that expire within `period` or have expired.
fn format_expiry_times(file: &CertificateFile, period: Duration) -> Vec<String> {
    let now = SystemTime::now();
    let expiring =
        file.expiry_times.iter().filter(|time| time.duration_since(now).unwrap_or_default() <= period);
    // The end of the year 9999, which means no expiry, is past the range of `Timestamp`.
    let timestamps = expiring.map(|time| Timestamp::try_from(*time).unwrap_or(Timestamp::MAX));
    timestamps.map(|timestamp| timestamp.strftime("%F %T").to_string()).collect()
}
