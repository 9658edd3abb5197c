//! `hutchmq serve`: loads the settings, and runs the broker until a signal or a failure, and reloads on SIGHUP.

use std::env;
use std::ffi::OsString;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use clap::{Arg, ArgMatches};
use log::{error, info, warn};
use signal_hook::consts::SIGHUP;

use super::failure::{Context, ExitStatus, Failure, Result};
use super::{logger, process, signals};
use crate::server::{Config, find_similar_key, list_values};
use crate::{Broker, Builder};

#[derive(clap::Args)]
#[command(args_override_self = true, after_help = PRECEDENCE)]
pub struct Serve {
    /// A TOML file of settings
    #[arg(long, env = "HUTCHMQ_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: SettingFlags,
}

const PRECEDENCE: &str = "Each setting comes from its flag (--data-dir), or else its environment variable \
    (HUTCHMQ_DATA_DIR), or else its key in the file (data_dir).";

impl Serve {
    pub fn run(self) -> Result<()> {
        let config = self.load_config()?;
        logger::configure_logger(&config.log, config.log_format);
        log_misspelled_variables(&config);
        process::fit_allocator_to(config.memory_limit.resolve_bytes());
        process::raise_descriptor_limit();
        signals::ignore_file_size_signal()?;
        // Registered first, so that a signal during recovery causes a clean shutdown afterwards.
        let mut signals = signals::register_stop_signals()?;
        signals.add_signal(SIGHUP).context(|| "cannot handle SIGHUP")?;
        let mut current_config = config.clone_without_password();
        let broker = Builder::new(config).start().map_err(convert_broker_error)?;
        let waker = signals.handle();
        broker.on_failure(move |_| waker.close());
        info!("ready: hutchmq {}", env!("CARGO_PKG_VERSION"));
        notify_systemd_ready();
        for signal in signals.forever() {
            if signal != SIGHUP {
                info!("stopping on {}", signal_hook::low_level::signal_name(signal).unwrap_or("a signal"));
                break;
            }
            self.reload(&broker, &mut current_config);
        }
        broker.shutdown().map_err(convert_broker_error)?;
        info!("stopped");
        Ok(())
    }

    /// Applies the current log settings, certificates and cluster secrets. Each part fails independently, so that
    /// an invalid configuration file does not prevent the renewal of a certificate.
    fn reload(&self, broker: &Broker, config: &mut Config) {
        match self.load_config() {
            Ok(reloaded) => {
                let ignored_keys = config.apply_reloaded(reloaded);
                logger::configure_logger(&config.log, config.log_format);
                info!("reloaded the settings on SIGHUP: the log filter is {:?}", config.log);
                if !ignored_keys.is_empty() {
                    warn!("restart the broker to apply the changed settings: {}", ignored_keys.join(", "));
                }
            }
            Err(failure) => error!("the previous settings stay in use: {}", failure.message),
        }
        if let Err(error) = broker.reload_certificates(config) {
            error!("the previous certificate stays in use: {error}; then reload again");
        }
        if let Err(error) = broker.reload_cluster_secrets(config) {
            error!("the previous cluster secrets stay in use: {error}");
        }
    }

    fn load_config(&self) -> Result<Config> {
        let mut config = Config::load_for_server(self.config.as_deref())?;
        if let Ok(filter) = env::var("RUST_LOG") {
            // An invalid value is ignored, because it may be meant for another program.
            let _ = config.set("log", &filter);
        }
        apply_environment(&mut config)?;
        for (key, value) in &self.flags.0 {
            config
                .set(key, value)
                .map_err(|error| Failure::usage(format!("--{}: {error}", to_flag_name(key))))?;
        }
        Ok(config)
    }
}

/// Returns the name, the setting key and the value of every non-empty `HUTCHMQ_*` environment variable.
fn list_variables() -> impl Iterator<Item = (String, String, OsString)> {
    env::vars_os().filter(|(_, value)| !value.is_empty()).filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        let key = name.strip_prefix("HUTCHMQ_")?.to_ascii_lowercase();
        Some((name, key, value))
    })
}

/// Applies every environment variable that names a setting.
fn apply_environment(config: &mut Config) -> Result<()> {
    let settings = list_values(config);
    for (name, key, value) in list_variables().filter(|(_, key, _)| settings.contains_key(key)) {
        let value =
            value.to_str().ok_or_else(|| Failure::usage(format!("{name}: its value is not UTF-8")))?;
        config.set(&key, value).map_err(|error| Failure::usage(format!("{name}: {error}")))?;
    }
    Ok(())
}

/// A misspelled variable is not an error, because Kubernetes injects variables such as HUTCHMQ_PORT.
fn log_misspelled_variables(config: &Config) {
    for (name, key, _) in list_variables() {
        if let Some(similar_key) = find_similar_key(config, &key).filter(|similar_key| *similar_key != key) {
            warn!("{name} is ignored: did you mean HUTCHMQ_{}?", similar_key.to_uppercase());
        }
    }
}

/// Maps every error except a usage error to the general exit status. A failure to bind a port must
/// not get the status of a client's connection failure.
fn convert_broker_error(error: crate::Error) -> Failure {
    let failure = Failure::from(error);
    if failure.exit_status == ExitStatus::Usage { failure } else { Failure::new(failure.message) }
}

/// The key and text of each setting that was given as a flag. Flags remain text until they are
/// applied, so that they are validated like the other sources and an absent flag overrides nothing.
struct SettingFlags(Vec<(String, String)>);

fn to_flag_name(key: &str) -> String {
    key.replace('_', "-")
}

/// Returns a command whose arguments describe the fields of [`Config`]: key, value name and help.
fn describe_settings() -> clap::Command {
    <Config as clap::Args>::augment_args(clap::Command::new("settings"))
}

impl clap::Args for SettingFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let defaults = list_values(&Config::for_server());
        command.args(describe_settings().get_arguments().map(|field| {
            let key = field.get_id().as_str();
            let help = field.get_help().cloned().unwrap_or_default();
            let help = match defaults.get(key).and_then(|value| value.as_str()) {
                None | Some("") => help.to_string(),
                Some(default) => format!("{help} [default: {default}]"),
            };
            // Leaked, because clap requires `&'static str`.
            let long: &str = to_flag_name(key).leak();
            Arg::new(field.get_id())
                .long(long)
                .value_names(field.get_value_names().unwrap_or_default())
                .help(help)
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let settings = describe_settings();
        let keys = settings.get_arguments().map(|field| field.get_id().as_str());
        Ok(Self(keys.filter_map(|key| Some((key.into(), matches.get_one::<String>(key)?.clone()))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

fn notify_systemd_ready() {
    if let Some(path) = env::var_os("NOTIFY_SOCKET")
        && let Err(error) = UnixDatagram::unbound().and_then(|socket| socket.send_to(b"READY=1", &path))
    {
        warn!("cannot notify systemd at {path:?} that the broker is ready: {error}");
    }
}
