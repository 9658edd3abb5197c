//! The logger of `hutchmq serve`. It writes text or JSON to standard error, and can be reconfigured.

use std::io::{self, Write};
use std::panic;
use std::sync::{Arc, Once};

use env_logger::fmt::Formatter;
use log::kv::{self, Key, VisitSource};
use log::{LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use serde_json::{Map, json};

use super::output;
use crate::json::Json;
use crate::server::LogFormat;

static LOGGER: ReloadableLogger = ReloadableLogger(Mutex::new(None));

struct ReloadableLogger(Mutex<Option<Arc<ActiveLogger>>>);

struct ActiveLogger {
    writer: env_logger::Logger,
    format: LogFormat,
}

impl ReloadableLogger {
    /// Releases the lock before the caller formats a record, which may log or panic.
    fn get_active(&self) -> Option<Arc<ActiveLogger>> {
        self.0.lock().clone()
    }
}

impl Log for ReloadableLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.get_active().is_some_and(|logger| logger.writer.enabled(metadata))
    }

    fn log(&self, record: &Record<'_>) {
        if let Some(logger) = self.get_active() {
            logger.writer.log(record);
        }
    }

    fn flush(&self) {}
}

/// Installs the logger, or replaces its settings. `filter` has the syntax of `RUST_LOG`.
pub fn configure_logger(filter: &str, format: LogFormat) {
    static INSTALLATION: Once = Once::new();
    let mut builder = env_logger::Builder::new();
    builder.filter_level(LevelFilter::Info).parse_filters(filter);
    // `ureq_proto` logs raw requests, including passwords.
    builder.filter_module("ureq_proto", LevelFilter::Off);
    builder.format(match format {
        LogFormat::Text => write_text_line,
        LogFormat::Json => write_json_line,
    });
    let writer = builder.build();
    log::set_max_level(writer.filter());
    *LOGGER.0.lock() = Some(Arc::new(ActiveLogger { writer, format }));
    INSTALLATION.call_once(|| {
        // If the program that calls `cli::run` has its own logger, that one stays.
        let _ = log::set_logger(&LOGGER);
        let default_hook = panic::take_hook();
        panic::set_hook(Box::new(
            move |panic| {
                if is_json_log() { log::error!("{panic}") } else { default_hook(panic) }
            },
        ));
    });
}

/// Whether all that is written to standard error must be JSON.
pub fn is_json_log() -> bool {
    LOGGER.get_active().is_some_and(|logger| logger.format == LogFormat::Json)
}

fn write_text_line(out: &mut Formatter, record: &Record<'_>) -> io::Result<()> {
    let time = out.timestamp_millis();
    let level = record.level();
    let style = out.default_level_style(level);
    // Escaped, because error messages for clients contain names verbatim, including line breaks.
    writeln!(out, "[{time} {style}{level:5}{style:#}] {}", output::escape(record.args().to_string()))
}

fn write_json_line(out: &mut Formatter, record: &Record<'_>) -> io::Result<()> {
    let mut fields = JsonFields(Map::from_iter([
        ("time".into(), json!(out.timestamp_millis().to_string())),
        ("level".into(), json!(record.level().as_str().to_ascii_lowercase())),
        ("target".into(), json!(record.target())),
        ("message".into(), json!(record.args().to_string())),
    ]));
    record.key_values().visit(&mut fields).map_err(io::Error::other)?;
    writeln!(out, "{}", output::format_json_line(&Json::Object(fields.0)))
}

/// Collects a record's key-values. They cannot replace a field that it already has.
struct JsonFields(Map<String, Json>);

impl<'kvs> VisitSource<'kvs> for JsonFields {
    fn visit_pair(&mut self, key: Key<'kvs>, value: kv::Value<'kvs>) -> Result<(), kv::Error> {
        let scalar = value.to_i64().map(Json::from).or_else(|| value.to_bool().map(Json::from));
        self.0.entry(key.as_str()).or_insert_with(|| scalar.unwrap_or_else(|| value.to_string().into()));
        Ok(())
    }
}
