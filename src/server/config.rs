//! Every setting, defined once. The fields of [`Config`] are the keys of the configuration file, the
//! `HUTCHMQ_*` environment variables and the flags of `hutchmq serve`.

use std::path::{Path, PathBuf};

use bytesize::{GIB, KIB, MIB};
use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use super::formats::{
    Address, Auto, Boolean, Empty, Integer, LogFilter, LogFormat, Off, Optional, OptionalPath, PlainText,
    RequiredPath, Size, SizeOrPercent, TextFormat, deserialize_addresses,
};
use super::memory::MemoryLimit;
use super::overrides::{self, SettingError};
use super::text_file;
use crate::broker::Settings;
use crate::model::{Error, Password, Result};

/// The upper bound of `max_message_size`.
pub const MAX_MESSAGE_BYTES: u64 = 512 * MIB;

type ListenAddress = Optional<Address, Off>;
type OptionalText = Optional<PlainText, Empty>;
type PositiveCount = Integer<1, { u32::MAX as u64 }>;

/// The values of all settings. A field's doc comment is the help text of its flag.
///
/// It does not implement `Debug`, because `first_password` must never reach a log.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct Config {
    /// The directory that stores messages and definitions
    #[serde(with = "RequiredPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "DIR"))]
    pub data_dir: PathBuf,
    /// The listen address for the native protocol, or `off`
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub listen: Option<String>,
    /// The listen address for AMQP 0-9-1, or `off`
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub amqp_listen: Option<String>,
    /// The listen address for the web console and the management API, or `off`
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub http_listen: Option<String>,
    /// The listen address for /metrics only, without authentication
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub metrics_listen: Option<String>,
    /// The listen address for the native protocol over TLS
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub tls_listen: Option<String>,
    /// The listen address for AMQP over TLS
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub amqp_tls_listen: Option<String>,
    /// The listen address for the console and the API over TLS
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub http_tls_listen: Option<String>,
    /// The server's certificate chain, in PEM
    #[serde(with = "OptionalPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "FILE"))]
    pub tls_cert: Option<PathBuf>,
    /// The server's private key, in PEM
    #[serde(with = "OptionalPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "FILE"))]
    pub tls_key: Option<PathBuf>,
    /// The CA certificates that verify client certificates, in PEM
    #[serde(with = "OptionalPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "FILE"))]
    pub tls_client_ca: Option<PathBuf>,
    /// Whether to reject a client without a certificate, if a client CA is set
    #[serde(with = "Boolean")]
    #[cfg_attr(feature = "cli", arg(value_name = "BOOL"))]
    pub tls_client_cert_required: bool,
    /// The listen address for the other nodes of a cluster
    #[serde(with = "ListenAddress")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub cluster_listen: Option<String>,
    /// The address at which the other nodes reach this one, if it is not cluster_listen
    #[serde(with = "Optional::<Address, Empty>")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESS"))]
    pub cluster_advertise: Option<String>,
    /// The cluster addresses of the nodes, separated by commas
    #[serde(deserialize_with = "deserialize_addresses")]
    #[cfg_attr(feature = "cli", arg(value_name = "ADDRESSES"))]
    pub cluster_peers: Vec<String>,
    /// A file that contains the secret that all nodes share: any text of at least 16 bytes
    #[serde(with = "OptionalPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "FILE"))]
    pub cluster_secret_file: Option<PathBuf>,
    /// A file with a second secret that other nodes may use, while the secret is being changed
    #[serde(with = "OptionalPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "FILE"))]
    pub cluster_accepted_secret_file: Option<PathBuf>,
    /// The administrator to create in a new data directory, instead of guest
    #[serde(with = "OptionalText")]
    #[cfg_attr(feature = "cli", arg(value_name = "NAME"))]
    pub first_user: Option<String>,
    /// The first user's password. It has no flag, because every local user can read a command line.
    #[serde(with = "OptionalText")]
    #[cfg_attr(feature = "cli", arg(skip))]
    pub first_password: Option<String>,
    /// A file that contains the first user's password (or set HUTCHMQ_FIRST_PASSWORD)
    #[serde(with = "OptionalPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "FILE"))]
    pub first_password_file: Option<PathBuf>,
    /// A definitions file to import at every startup
    #[serde(with = "OptionalPath")]
    #[cfg_attr(feature = "cli", arg(value_name = "FILE"))]
    pub definitions: Option<PathBuf>,
    /// The log level: error, warn, info, debug, or filters as in RUST_LOG
    #[serde(with = "LogFilter")]
    #[cfg_attr(feature = "cli", arg(value_name = "LEVEL"))]
    pub log: String,
    /// The format of the log: text, or json for one object on each line
    #[serde(with = "LogFormat")]
    #[cfg_attr(feature = "cli", arg(value_name = "FORMAT", value_parser = LogFormat::parse))]
    pub log_format: LogFormat,
    /// The number of worker threads; `auto` is one per core
    #[serde(with = "Optional::<Integer<1, 1024>, Auto>")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub workers: Option<usize>,
    /// The memory limit for messages: a size, or a percentage of the cgroup's limit or of RAM
    #[serde(with = "SizeOrPercent")]
    #[cfg_attr(feature = "cli", arg(value_name = "SIZE", value_parser = SizeOrPercent::parse))]
    pub memory_limit: MemoryLimit,
    /// Block publishers while free disk space is below this size
    #[serde(with = "Size::<0, { u64::MAX }>")]
    #[cfg_attr(feature = "cli", arg(value_name = "SIZE"))]
    pub disk_free_limit: u64,
    /// The size at which a queue starts a new segment file
    #[serde(with = "Size::<{ 4 * KIB }, GIB>")]
    #[cfg_attr(feature = "cli", arg(value_name = "SIZE"))]
    pub segment_size: u64,
    /// The journal size that triggers a checkpoint
    #[serde(with = "Size::<{ 64 * KIB }, GIB>")]
    #[cfg_attr(feature = "cli", arg(value_name = "SIZE"))]
    pub journal_size: u64,
    /// Compact a segment only if it has more records than this
    #[serde(with = "PositiveCount")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub compact_min_records: u64,
    /// Compact a segment when less than this percentage of its records is live
    #[serde(with = "Integer::<0, 100>")]
    #[cfg_attr(feature = "cli", arg(value_name = "PERCENT"))]
    pub compact_live_percent: u8,
    /// The maximum size of a message body
    #[serde(with = "Size::<1, MAX_MESSAGE_BYTES>")]
    #[cfg_attr(feature = "cli", arg(value_name = "SIZE"))]
    pub max_message_size: usize,
    /// The maximum combined size of a message's properties and headers
    #[serde(with = "Size::<KIB, MIB>")]
    #[cfg_attr(feature = "cli", arg(value_name = "SIZE"))]
    pub max_header_size: usize,
    /// The maximum number of concurrent connections
    #[serde(with = "PositiveCount")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub max_connections: usize,
    /// The maximum number of channels per connection
    #[serde(with = "Integer::<1, 65_535>")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub max_channels: usize,
    /// The maximum number of consumers per channel
    #[serde(with = "PositiveCount")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub max_consumers: usize,
    /// The maximum number of queues
    #[serde(with = "PositiveCount")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub max_queues: usize,
    /// The maximum number of exchanges
    #[serde(with = "PositiveCount")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub max_exchanges: usize,
    /// The maximum number of bindings
    #[serde(with = "PositiveCount")]
    #[cfg_attr(feature = "cli", arg(value_name = "COUNT"))]
    pub max_bindings: usize,
}

impl Config {
    /// Returns the defaults of an embedded broker, which opens no socket.
    pub fn new(data_dir: PathBuf) -> Self {
        let Settings { store, limits, .. } = Settings::new(&data_dir);
        Self {
            data_dir,
            listen: None,
            amqp_listen: None,
            http_listen: None,
            metrics_listen: None,
            tls_listen: None,
            amqp_tls_listen: None,
            http_tls_listen: None,
            tls_cert: None,
            tls_key: None,
            tls_client_ca: None,
            tls_client_cert_required: true,
            cluster_listen: None,
            cluster_advertise: None,
            cluster_peers: Vec::new(),
            cluster_secret_file: None,
            cluster_accepted_secret_file: None,
            first_user: None,
            first_password: None,
            first_password_file: None,
            definitions: None,
            log: "info".into(),
            log_format: LogFormat::Text,
            workers: None,
            memory_limit: MemoryLimit::Percent(40),
            disk_free_limit: store.disk_free_limit_bytes,
            segment_size: store.segment_bytes,
            journal_size: store.journal_bytes,
            compact_min_records: store.compact_min_records,
            compact_live_percent: store.compact_live_percent,
            max_message_size: limits.message_bytes,
            max_header_size: limits.header_bytes,
            max_connections: limits.connections,
            max_channels: limits.channels,
            max_consumers: limits.consumers,
            max_queues: limits.queues,
            max_exchanges: limits.exchanges,
            max_bindings: limits.bindings,
        }
    }

    /// Returns the defaults of `hutchmq serve`.
    #[cfg(any(test, feature = "cli"))]
    pub fn for_server() -> Self {
        Self {
            listen: Some("127.0.0.1:8085".into()),
            amqp_listen: Some("127.0.0.1:5672".into()),
            http_listen: Some("127.0.0.1:15672".into()),
            ..Self::new("./data".into())
        }
    }

    /// Returns the defaults of `hutchmq serve`, overridden by the TOML file at `path`, if there is one.
    #[cfg(feature = "cli")]
    pub fn load_for_server(path: Option<&Path>) -> Result<Self> {
        let mut config = Self::for_server();
        if let Some(path) = path {
            config.load_file(path)?;
        }
        Ok(config)
    }

    /// Overrides the setting `key`. The caller adds the source of `text` to the error.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), SettingError> {
        overrides::apply_text(self, key, text)
    }

    /// Overrides the settings that the TOML file at `path` contains.
    pub fn load_file(&mut self, path: &Path) -> Result<()> {
        let document = text_file::read_text(path, "the configuration file", MIB)?;
        overrides::apply_toml(self, &document).map_err(|error| Error::Config(format!("{path:?}, {error}")))
    }

    /// Copies the settings that can change while the broker runs from `reloaded`. Returns the keys of the others that
    /// differ. `self` must come from [`Self::clone_without_password`].
    #[cfg(feature = "cli")]
    pub fn apply_reloaded(&mut self, reloaded: Self) -> Vec<String> {
        let requested = overrides::list_values(&reloaded.clone_without_password());
        *self = Self {
            log: reloaded.log,
            log_format: reloaded.log_format,
            tls_cert: reloaded.tls_cert,
            tls_key: reloaded.tls_key,
            tls_client_ca: reloaded.tls_client_ca,
            tls_client_cert_required: reloaded.tls_client_cert_required,
            cluster_secret_file: reloaded.cluster_secret_file,
            cluster_accepted_secret_file: reloaded.cluster_accepted_secret_file,
            ..self.clone()
        };
        let current = overrides::list_values(self).into_iter();
        current.filter(|(key, value)| requested.get(key) != Some(value)).map(|(key, _)| key).collect()
    }

    /// Returns a copy to keep after the start, which lacks the first user's password.
    pub fn clone_without_password(&self) -> Self {
        Self { first_password: None, ..self.clone() }
    }

    /// Returns each enabled listener and its address.
    pub fn list_endpoints(&self) -> impl Iterator<Item = (Endpoint, &str)> {
        let addresses = [
            (Endpoint::Native, &self.listen),
            (Endpoint::Amqp, &self.amqp_listen),
            (Endpoint::Http, &self.http_listen),
            (Endpoint::Metrics, &self.metrics_listen),
            (Endpoint::NativeTls, &self.tls_listen),
            (Endpoint::AmqpTls, &self.amqp_tls_listen),
            (Endpoint::HttpTls, &self.http_tls_listen),
            (Endpoint::Cluster, &self.cluster_listen),
        ];
        addresses.into_iter().filter_map(|(endpoint, address)| Some((endpoint, address.as_deref()?)))
    }

    pub fn has_cluster_settings(&self) -> bool {
        self.cluster_listen.is_some()
            || self.cluster_advertise.is_some()
            || !self.cluster_peers.is_empty()
            || self.cluster_secret_file.is_some()
            || self.cluster_accepted_secret_file.is_some()
    }

    /// Returns the broker core's settings. Resolves `workers` and `memory_limit` for this machine,
    /// and reads `first_password_file`.
    pub fn resolve_settings(&self) -> Result<Settings> {
        let mut settings = Settings::new(&self.data_dir);
        settings.first_user = self.resolve_first_user()?;
        settings.workers = self.workers.unwrap_or(settings.workers);

        let store = &mut settings.store;
        store.memory_limit_bytes = self.memory_limit.resolve_bytes();
        store.disk_free_limit_bytes = self.disk_free_limit;
        store.segment_bytes = self.segment_size;
        store.journal_bytes = self.journal_size;
        store.compact_min_records = self.compact_min_records;
        store.compact_live_percent = self.compact_live_percent;

        let limits = &mut settings.limits;
        limits.message_bytes = self.max_message_size;
        limits.header_bytes = self.max_header_size;
        limits.connections = self.max_connections;
        limits.channels = self.max_channels;
        limits.consumers = self.max_consumers;
        limits.queues = self.max_queues;
        limits.exchanges = self.max_exchanges;
        limits.bindings = self.max_bindings;
        Ok(settings)
    }

    fn resolve_first_user(&self) -> Result<Option<(String, Password)>> {
        let reason = match (self.first_user.clone(), &self.first_password, &self.first_password_file) {
            (None, None, None) => return Ok(None),
            (Some(name), Some(password), None) => return Ok(Some((name, Password::Clear(password.clone())))),
            (Some(name), None, Some(path)) => {
                return Ok(Some((name, Password::Clear(text_file::read_password(path)?))));
            }
            (Some(_), None, None) => {
                "first_user needs a password: set HUTCHMQ_FIRST_PASSWORD or first_password_file"
            }
            (Some(_), Some(_), Some(_)) => "first_password and first_password_file are both set: remove one",
            (None, ..) => "the first user has a password but no name: set first_user",
        };
        Err(Error::Config(reason.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    const DEFAULT_FILE: &str = include_str!("../../conf/hutchmq.toml");

    fn list_values(config: &Config) -> Vec<(String, String)> {
        let values = overrides::list_values(config).into_iter();
        values.map(|(key, value)| (key, value.into_string().unwrap_or_default())).collect()
    }

    fn load_config(content: impl AsRef<[u8]>) -> Result<Config> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let mut config = Config::for_server();
        config.load_file(file.path()).map(|()| config)
    }

    fn get_load_error(content: impl AsRef<[u8]>) -> String {
        let message = load_config(content).err().expect("the file is rejected").to_string();
        assert_eq!(message.lines().count(), 1, "{message}");
        message
    }

    #[test]
    fn default_file_sets_every_setting_to_its_default() {
        let defaults = list_values(&Config::for_server());
        assert_eq!(DEFAULT_FILE.parse::<toml::Table>().unwrap().len(), defaults.len());
        assert_eq!(list_values(&load_config(DEFAULT_FILE).unwrap()), defaults);
    }

    #[test]
    fn manual_lists_every_setting_with_its_default() {
        let manual = include_str!("../../docs/configuration.md");
        for (key, default) in list_values(&Config::for_server()) {
            let default = if default.is_empty() { "none".into() } else { format!("`{default}`") };
            assert!(manual.contains(&format!("| `{key}` | {default} |")), "{key} is {default}");
        }
    }

    #[test]
    fn byte_order_mark_crlf_and_quotes_do_not_change_values() {
        let plain =
            "# Comment\nworkers = 3\nmax_message_size = \"1 MiB\"\ntls_client_cert_required = false\n";
        let windows = format!("\u{feff}{}", plain.replace("false", "\"False\"").replace('\n', "\r\n"));
        let config = load_config(windows).unwrap();
        assert_eq!((config.workers, config.max_message_size), (Some(3), 1 << 20));
        assert_eq!(list_values(&config), list_values(&load_config(plain).unwrap()));
    }

    #[test]
    fn error_reports_line_and_expected_value() {
        for (content, expected) in [
            ("\nlisen = \"off\"", "line 2: there is no setting \"lisen\": did you mean listen?"),
            ("colour = 1", "`hutchmq serve --help` lists them all"),
            ("listen = 8085", "listen is \"8085\", but must be HOST:PORT"),
            ("workers = 0", "an integer from 1 to 1024, or \"auto\""),
            ("max_message_size = \"2 GiB\"", "a size from 1 to 512 MiB"),
            ("memory_limit = 0.4", "a share from 1% to 100%"),
            ("data_dir = \"~/data\"", "which only a shell expands"),
            ("[tls]\ncert = \"a\"", "line 1: \"tls\" is a section"),
            ("\n\nsegment_size = 16 MiB", "line 3"),
            ("\u{0}w\u{0}", "save it as UTF-8"),
        ] {
            let message = get_load_error(content);
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn error_on_password_line_omits_the_password() {
        assert!(!get_load_error("first_password = swordfish").contains("swordfish"));
        assert!(!get_load_error("first_password = ['swordfish']").contains("swordfish"));
    }

    #[test]
    fn override_preserves_all_other_values() {
        for path in [&b"\xff/data"[..], b"~/data", b" ", b"", b"007"] {
            let path = PathBuf::from(OsStr::from_bytes(path));
            let mut config = Config { definitions: Some(path.clone()), ..Config::new(path.clone()) };
            config.set("first_password", "007").unwrap();
            config.set("workers", "3").unwrap();
            assert_eq!(config.data_dir, path);
            assert_eq!(config.definitions, Some(path));
            assert_eq!(config.first_password.as_deref(), Some("007"));
        }
    }
}
