//! `hutchmq bench`: runs a workload against a remote, an embedded or any AMQP broker.

mod amqp;
mod check;
mod driver;
mod native;
mod report;
mod stamp;
mod workload;

use std::path::PathBuf;

use self::check::DeliveryChecker;
use self::stamp::Stamp;
use self::workload::{Plan, Workload};
use super::failure::{Context, Failure, Result};
use super::options::Options;
use super::{process, signals};
use crate::{BindingSpec, Broker, ExchangeSpec, QueueSpec};

#[derive(clap::Args)]
#[command(after_help = "--url may also be amqp://USER:PASSWORD@HOST:PORT/VHOST, of any broker.")]
pub struct Bench {
    /// Run an embedded broker, without sockets, in a temporary directory under DIR
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
    embedded: Option<PathBuf>,
    #[command(flatten)]
    workload: Workload,
}

impl Bench {
    pub fn run(self, options: &Options) -> Result<()> {
        process::raise_descriptor_limit();
        let plan = Plan::new(self.workload);
        if plan.uses_streams() && plan.flags.prefetch == 0 {
            return Err(Failure::usage("--prefetch is 0, but a stream's consumers require acks"));
        }
        let interrupted = signals::register_stop_flag()?;
        let measure =
            |target: &dyn Target| driver::run_benchmark(target, &plan, options.timeout, &interrupted);
        let url = options.url();
        let outcome = match self.embedded {
            // Not the system's temporary directory, which may be a tmpfs, where fsync does no I/O.
            Some(parent) => {
                let dir = tempfile::TempDir::with_prefix_in("hutchmq-bench-", &parent)
                    .context(|| format!("cannot create a directory in {parent:?}"))?;
                let broker = Broker::builder(dir.path().join("data")).start()?;
                let outcome = measure(&native::NativeTarget(&|| broker.connect()))?;
                broker.shutdown().map(|()| outcome)?
            }
            None if url.starts_with("amqp") => measure(&amqp::AmqpTarget::new(&url, options.timeout)?)?,
            None => measure(&native::NativeTarget(&|| options.connect_options().no_reconnect().open(&url)))?,
        };
        report::print_report(options, &plan, &outcome)
    }
}

/// The queues, exchange and bindings that a run declares, and deletes afterwards.
struct Topology {
    queues: Vec<QueueSpec>,
    exchange: Option<ExchangeSpec>,
    bindings: Vec<BindingSpec>,
}

/// A broker, accessed through one protocol. Each publisher and consumer has its own connection.
trait Target {
    fn declare_topology(&self, topology: &Topology) -> Result<()>;
    fn delete_topology(&self, topology: &Topology) -> Result<()>;
    fn create_publisher(&self, plan: &Plan) -> Result<Box<dyn BenchPublisher>>;
    fn create_consumer(&self, plan: &Plan, queues: &[String]) -> Result<Box<dyn BenchConsumer>>;
}

trait BenchPublisher: Send {
    /// Publishes a message whose body starts with `stamp`, or buffers it until the next `flush`.
    fn publish(&mut self, key: &str, stamp: Stamp) -> Result<()>;
    /// Sends all buffered messages, waits until fewer than `window` are unconfirmed, and returns that
    /// count.
    fn flush(&mut self, window: u64) -> Result<u64>;
    /// Waits until the broker has received every message.
    fn finish(self: Box<Self>) -> Result<()>;
}

trait BenchConsumer: Send {
    /// Waits briefly for one batch of deliveries, passes them to `checker`, and acks them.
    fn receive(&mut self, checker: &mut DeliveryChecker<'_>) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}
