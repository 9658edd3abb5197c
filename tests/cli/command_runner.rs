//! Runs commands against a server and captures their exit status and output.

use std::io::{Read, Seek, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value as Json;

use crate::support::{Server, create_command, wait_for};

/// The exit code and output of a command.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts exit code 0 and returns standard output.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Json {
        serde_json::from_str(&self.expect_success()).unwrap()
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Json> {
        self.expect_success().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts exit code `code`, and a single line on standard error that contains each of `parts`.
    #[track_caller]
    pub fn assert_failure(&self, code: i32, parts: &[&str]) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{}", self.stderr);
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "{parts:?} are not all in: {}",
            self.stderr
        );
    }
}

/// Runs `command` to completion with `input` on standard input.
#[track_caller]
pub fn run_command(command: &mut Command, input: &[u8]) -> CommandOutput {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let code = ChildProcess(command.spawn().unwrap()).wait();
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        bytes
    });
    CommandOutput { code, stdout, stderr: String::from_utf8(stderr).unwrap() }
}

/// A child process that is killed on drop.
pub struct ChildProcess(pub Child);

impl ChildProcess {
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        wait_for("the command to exit", || self.0.try_wait().unwrap()).code()
    }

    pub fn read_stderr(&mut self) -> String {
        std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap()
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Each `line` parameter contains a command's arguments, separated by single spaces.
impl Server {
    pub fn with_queue(declaration: &str) -> Self {
        let server = Self::start();
        server.run_ok(&format!("queue declare {declaration}"));
        server
    }

    pub fn build_command(&self, line: &str) -> Command {
        let mut command = create_command();
        command.args(line.split(' ')).env("HUTCHMQ_URL", self.url()).current_dir(self.dir());
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> CommandOutput {
        self.run_with_input(line, "")
    }

    #[track_caller]
    pub fn run_with_input(&self, line: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        run_command(&mut self.build_command(line), input.as_ref())
    }

    #[track_caller]
    pub fn run_ok(&self, line: &str) -> String {
        self.run(line).expect_success()
    }

    #[track_caller]
    pub fn run_json(&self, line: &str) -> Json {
        self.run(&format!("{line} --json")).json()
    }

    /// Starts a command with standard input, output and error piped.
    pub fn spawn(&self, line: &str) -> ChildProcess {
        ChildProcess(
            self.build_command(line)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn open_channel(&self) -> hutchmq::Channel {
        hutchmq::ConnectOptions::new().no_reconnect().open(&self.url()).unwrap().open_channel().unwrap()
    }

    /// Returns the ready and unacked message counts of `queue`.
    pub fn count_messages(&self, queue: &str) -> (u64, u64) {
        self.open_channel().queue(queue).map(|info| (info.ready, info.unacked)).unwrap()
    }
}

/// Formats one line for each number in `range`.
pub fn format_numbers(range: std::ops::Range<u64>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
