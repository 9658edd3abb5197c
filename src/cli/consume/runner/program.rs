//! Finds and spawns the user's program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::fs::{Access, access};

use super::environment::VARIABLE_PREFIX;
use crate::cli::failure::{Failure, Result};

pub struct Program {
    name: OsString,
    arguments: Vec<OsString>,
    /// The message variables of an enclosing runner, which describe another message.
    inherited_variables: Vec<OsString>,
}

impl Program {
    /// Fails if the first item of `command` is not executable, so that an empty queue does not hide a typo.
    pub fn find(command: Vec<OsString>) -> Result<Self> {
        let mut words = command.into_iter();
        let name = words.next().unwrap_or_default();
        if name.as_bytes().contains(&b'/') {
            if !is_executable(Path::new(&name)) {
                return Err(Failure::usage(format!("cannot run {name:?}: it is not an executable file")));
            }
        } else if let Some(search_path) = env::var_os("PATH")
            && !env::split_paths(&search_path).any(|directory| is_executable(&directory.join(&name)))
        {
            return Err(Failure::usage(format!("cannot run {name:?}: PATH has no such executable file")));
        }
        let inherited_variables = env::vars_os()
            .map(|(variable, _)| variable)
            .filter(|variable| variable.as_bytes().starts_with(VARIABLE_PREFIX.as_bytes()))
            .collect();
        Ok(Self { name, arguments: words.collect(), inherited_variables })
    }

    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// Starts the program with its standard error piped. It leads a new process group, so that a terminal's
    /// Ctrl-C reaches only the runner.
    pub fn spawn(&self, input: &[u8], variables: Vec<(String, OsString)>) -> io::Result<Child> {
        let mut command = Command::new(&self.name);
        for variable in &self.inherited_variables {
            command.env_remove(variable);
        }
        command.args(&self.arguments).envs(variables).process_group(0);
        command.stdin(create_input_file(input)?).stderr(Stdio::piped()).spawn()
    }
}

pub fn describe_exit_status(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exit status {code}"),
        (None, Some(signal)) => format!("killed by signal {signal}"),
        (None, None) => status.to_string(),
    }
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Returns an anonymous file that contains `input`. Unlike a pipe, it does not block the runner if the
/// command never reads, and it is not truncated if the runner is killed.
fn create_input_file(input: &[u8]) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(rustix::fs::memfd_create("hutchmq-message", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    Ok(file)
}
