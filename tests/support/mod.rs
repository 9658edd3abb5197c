//! Shared by the test binaries: the `hutchmq` binary as a server, and polling for a condition.

#![allow(dead_code, reason = "each test binary uses only part of this module")]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// The timeout of every wait. Long enough for a loaded machine; only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls `probe` until it returns a value. Panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_for<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out after {WAIT_TIMEOUT:?} waiting for {description}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Polls `condition` until it is true. Panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}

/// Returns a command for the `hutchmq` binary, without inherited `HUTCHMQ_*` or `RUST_LOG` variables.
pub fn create_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hutchmq"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("HUTCHMQ_") || name == "RUST_LOG" {
            command.env_remove(name);
        }
    }
    command
}

/// Sends `signal` to a child process that has not been reaped.
pub fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).expect("the child can be signalled");
}

/// A `hutchmq serve` process in a temporary directory, on ephemeral ports. It is killed on drop.
pub struct Server {
    child: Child,
    dir: TempDir,
    flags: Vec<String>,
    variables: BTreeMap<String, String>,
    addresses: BTreeMap<String, SocketAddr>,
}

impl Server {
    /// Starts a server that listens for `native`, `amqp` and `http`, and waits until it is ready.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Like [`Self::start`], with additional `flags` for `serve`.
    pub fn start_with(flags: &[&str]) -> Self {
        Self::start_with_env(flags, &[])
    }

    /// Like [`Self::start_with`], with additional environment `variables`.
    pub fn start_with_env(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().expect("a temporary directory");
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        let ports = ["HUTCHMQ_LISTEN", "HUTCHMQ_AMQP_LISTEN", "HUTCHMQ_HTTP_LISTEN"];
        let ports = ports.map(|name| (name, "127.0.0.1:0"));
        let variables =
            ports.iter().chain(variables).map(|&(name, value)| (name.into(), value.into())).collect();
        let child = spawn_server(dir.path(), &flags, &variables);
        let mut server = Self { child, dir, flags, variables, addresses: BTreeMap::new() };
        assert!(server.wait_until_ready(), "the server did not start:\n{}", server.read_log());
        server
    }

    /// Returns the address of `endpoint`: `native`, `amqp`, `http`, `metrics`, `native-tls`, `amqp-tls` or
    /// `http-tls`.
    pub fn address(&self, endpoint: &str) -> SocketAddr {
        *self.addresses.get(endpoint).unwrap_or_else(|| panic!("nothing listens for {endpoint}"))
    }

    /// The URL for the native client, as `guest`.
    pub fn url(&self) -> String {
        format!("hutch://guest:guest@{}/", self.address("native"))
    }

    /// The URL for an AMQP client, as `guest`.
    pub fn amqp_url(&self) -> String {
        format!("amqp://guest:guest@{}/%2F", self.address("amqp"))
    }

    /// The working directory. Tests may create files in it.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The default data directory. It is unused if `--data-dir` was passed.
    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the log output since the last start.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    /// Returns the audit lines of the text log since the last start, from their action on.
    pub fn list_audit_lines(&self) -> Vec<String> {
        self.read_log().lines().filter_map(|line| Some(line.split_once("] audit: ")?.1.into())).collect()
    }

    /// Sends SIGHUP, waits until the log has a new line that contains `expected`, and returns that line.
    #[track_caller]
    pub fn reload(&self, expected: &str) -> String {
        let offset = self.read_log().len();
        send_signal(&self.child, Signal::HUP);
        wait_for(expected, || {
            let is_match = |line: &&str| line.ends_with('\n') && line.contains(expected);
            self.read_log()[offset..].split_inclusive('\n').find(is_match).map(String::from)
        })
    }

    /// Sends SIGKILL, unless the process has already exited.
    pub fn kill(&mut self) {
        self.child.kill().expect("the server can be killed");
        self.child.wait().expect("the server can be waited for");
    }

    /// Sends SIGTERM and returns the exit status.
    pub fn stop(&mut self) -> ExitStatus {
        self.stop_with(Signal::TERM)
    }

    /// Sends `signal` and returns the exit status.
    pub fn stop_with(&mut self, signal: Signal) -> ExitStatus {
        send_signal(&self.child, signal);
        self.wait()
    }

    /// Waits for the process to exit.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the server to exit", || self.child.try_wait().expect("the server can be waited for"))
    }

    /// Kills the process if it is running, and starts a new one with the same data directory and ports.
    pub fn restart(&mut self) {
        self.kill();
        let mut flags = self.flags.clone();
        for (endpoint, address) in &self.addresses {
            let prefix = format!("{endpoint}-").replace("native-", "");
            flags.push(format!("--{prefix}listen={address}"));
        }
        // Retried, because another test's outgoing connection can take an ephemeral port while it is free.
        wait_until("the server's ports", || {
            self.child = spawn_server(self.dir.path(), &flags, &self.variables);
            let ready = self.wait_until_ready();
            assert!(
                ready || self.read_log().contains("in use"),
                "the server did not restart:\n{}",
                self.read_log()
            );
            ready
        });
    }

    /// Like [`Self::restart`], with additional `flags` from now on.
    pub fn restart_with(&mut self, flags: &[&str]) {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self.restart();
    }

    /// Reads the listener addresses from the log. Returns false if the process exited before it was ready.
    fn wait_until_ready(&mut self) -> bool {
        let ready = wait_for("the server to be ready", || {
            let has_exited = self.child.try_wait().expect("the server can be waited for").is_some();
            (has_exited || self.read_log().contains("ready: hutchmq")).then_some(!has_exited)
        });
        let log = self.read_log();
        // In a JSON log, a quote follows the address.
        let listening =
            log.split(['\n', '"']).filter_map(|text| text.split_once("listening for ")?.1.split_once(" on "));
        self.addresses.extend(listening.map(|(name, address)| (name.into(), address.parse().unwrap())));
        ready
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("the server's log:\n{}", self.read_log());
        }
    }
}

fn spawn_server(dir: &Path, flags: &[String], variables: &BTreeMap<String, String>) -> Child {
    let log = File::create(dir.join("log")).expect("the log can be created");
    let mut command = create_command();
    command.arg("serve").args(flags).envs(variables).current_dir(dir);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().expect("the binary starts")
}
