//! A command's failure: a one-line message, and an exit status that identifies the kind of error.

use std::io;

use crate::model::{Entity, Error};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The process's exit status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitStatus {
    /// The reader closed standard output, which is not an error.
    OutputClosed = 0,
    Failed = 1,
    Usage = 2,
    Unreachable = 3,
    NotFound = 4,
    Denied = 5,
}

#[derive(Debug)]
pub struct Failure {
    pub exit_status: ExitStatus,
    pub message: String,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { exit_status: ExitStatus::Failed, message: message.into() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { exit_status: ExitStatus::Usage, message: message.into() }
    }

    /// Converts an error from writing standard output.
    pub fn output(error: io::Error) -> Self {
        let exit_status = if error.kind() == io::ErrorKind::BrokenPipe {
            ExitStatus::OutputClosed
        } else {
            ExitStatus::Failed
        };
        Self { exit_status, message: format!("cannot write the output: {error}") }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit_status = match error {
            Error::Config(_) => ExitStatus::Usage,
            Error::Io(_) | Error::Closed(_) | Error::Timeout(_) => ExitStatus::Unreachable,
            Error::Protocol(_) | Error::OutcomeUnknown(_) => ExitStatus::Unreachable,
            Error::NotFound { .. } | Error::Unroutable { .. } => ExitStatus::NotFound,
            Error::LoginRefused(_) | Error::AccessRefused(_) => ExitStatus::Denied,
            _ => ExitStatus::Failed,
        };
        match error {
            Error::Unroutable { exchange, routing_key } if exchange.is_empty() => {
                Error::not_found(Entity::Queue, &routing_key).into()
            }
            error => Self { exit_status, message: error.to_string() },
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// Prefixes an error message with a description of the operation that failed.
pub trait Context<T> {
    fn context<S: AsRef<str>>(self, describe_operation: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<Failure>> Context<T> for Result<T, E> {
    fn context<S: AsRef<str>>(self, describe_operation: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|error| {
            let Failure { exit_status, message } = error.into();
            Failure { exit_status, message: format!("{}: {message}", describe_operation().as_ref()) }
        })
    }
}
