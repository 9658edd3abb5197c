//! The `hutchmq` command line. This file lists the subcommands; each is implemented in its own module.

mod backup;
mod bench;
mod binding;
mod capacity;
mod clients;
mod cluster;
mod consume;
mod definitions;
mod exchange;
mod failure;
mod files;
mod findings;
mod health;
mod http_client;
mod limit;
mod logger;
mod migrate;
mod offline;
mod options;
mod output;
mod policy;
mod process;
mod publish;
mod queue;
mod record;
mod schedule;
mod serve;
mod shovel;
mod signals;
mod status;
mod topic_permission;
mod user;
mod values;
mod verbatim;
mod vhost;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::failure::{ExitStatus, Result};
use self::options::Options;

/// A message broker with RabbitMQ's model that is as easy to run as SQLite
#[derive(Parser)]
#[command(name = "hutchmq", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

const EXAMPLES: &str = "\
Examples:
  hutchmq serve
  hutchmq queue declare jobs
  hutchmq publish --queue jobs hello
  hutchmq consume jobs --count 1";

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Serve),
    /// Publish one message, or one for each line of input
    Publish(publish::Publish),
    /// Print a queue's messages, or run a command for each
    Consume(consume::Consume),
    /// Declare, inspect and modify queues and their messages
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Set, list and delete recurring jobs, which the broker publishes on a cron schedule
    #[command(subcommand)]
    Schedule(schedule::Schedule),
    /// Set, list, pause and delete shovels, which move messages within this broker or to and from others
    #[command(subcommand)]
    Shovel(shovel::Shovel),
    /// Declare, list and delete exchanges
    #[command(subcommand)]
    Exchange(exchange::Exchange),
    /// Bind queues and exchanges to exchanges
    #[command(subcommand)]
    Binding(binding::Binding),
    /// Add, list and delete virtual hosts
    #[command(subcommand)]
    Vhost(vhost::Vhost),
    /// Manage users and their permissions
    #[command(subcommand)]
    User(user::User),
    /// Apply settings to all queues or exchanges whose name matches a pattern
    #[command(subcommand)]
    Policy(policy::Policies),
    /// Cap the settings of all queues whose name matches a pattern, whatever their arguments and policies
    #[command(subcommand)]
    OperatorPolicy(policy::Policies),
    /// Export or import definitions (everything except messages) in RabbitMQ's format
    #[command(subcommand)]
    Definitions(definitions::Definitions),
    /// Move the definitions, messages and streams of a RabbitMQ or another hutchmq to this broker
    Migrate(migrate::Migrate),
    /// Form, inspect and change a cluster
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Show the broker's status; exit with 1 while publishers are blocked or a queue is stopped
    Status,
    /// Exit with 0 if this machine's broker is ready for clients, and otherwise with 1; it needs no login
    Health(health::Health),
    /// Show the busiest queues, updated continuously
    Top(status::Top),
    /// List client connections, or close one
    Connections(clients::Connections),
    /// List the consumers
    Consumers(clients::Consumers),
    /// Create a consistent backup of a running broker
    Backup(backup::Backup),
    /// Create a data directory from the output of `backup -`, and verify it
    Restore(backup::Restore),
    /// Show a stopped broker's queues, or one queue's messages
    Inspect(offline::Inspect),
    /// Verify a stopped broker's files; exit with 1 if they are corrupt
    Check(offline::Check),
    /// Set a user's password in a stopped broker's files, without a login
    ResetPassword(offline::ResetPassword),
    /// Measure throughput and latency, and verify that nothing is lost
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions {
        /// The shell to generate the script for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The timeout of a call whose duration grows with the amount of data.
const LONG_CALL_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// Parses the process's arguments, runs the command, and returns its exit code.
pub fn run() -> ExitCode {
    let matches = ignore_empty_variables(Cli::command()).get_matches();
    let Cli { command, options } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let Err(failure) = command.run(&options) else { return ExitCode::SUCCESS };
    if logger::is_json_log() {
        log::error!("{}", failure.message);
    } else if failure.exit_status != ExitStatus::OutputClosed {
        output::print_diagnostic(failure.message);
    }
    ExitCode::from(failure.exit_status as u8)
}

/// Treats empty environment variables as unset. Container tools pass unset variables as empty ones.
fn ignore_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty =
        |arg: &clap::Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command
        .mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg })
        .mut_subcommands(ignore_empty_variables)
}

impl Command {
    fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Serve(command) => command.run(),
            Self::Publish(command) => command.run(options),
            Self::Consume(command) => command.run(options),
            Self::Queue(command) => command.run(options),
            Self::Schedule(command) => command.run(options),
            Self::Shovel(command) => command.run(options),
            Self::Exchange(command) => command.run(options),
            Self::Binding(command) => command.run(options),
            Self::Vhost(command) => command.run(options),
            Self::User(command) => command.run(options),
            Self::Policy(command) => command.run(options),
            Self::OperatorPolicy(command) => command.run_for_operator(options),
            Self::Definitions(command) => command.run(options),
            Self::Migrate(command) => command.run(options),
            Self::Cluster(command) => command.run(options),
            Self::Status => status::print_status(options),
            Self::Health(command) => command.run(options),
            Self::Top(command) => command.run(options),
            Self::Connections(command) => command.run(options),
            Self::Consumers(command) => command.run(options),
            Self::Backup(command) => command.run(options),
            Self::Restore(command) => command.run(options),
            Self::Inspect(command) => command.run(options),
            Self::Check(command) => command.run(options),
            Self::ResetPassword(command) => command.run(options),
            Self::Bench(command) => command.run(options),
            Self::Completions { shell } => print_completions(shell),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // Generated into a buffer, because the generator panics on a write error.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "hutchmq", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flag_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
