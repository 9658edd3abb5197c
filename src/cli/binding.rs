//! `hutchmq binding`.

use clap::ArgGroup;

use super::failure::{ExitStatus, Failure, Result};
use super::options::Options;
use super::output::Column;
use super::values::{self, Field};
use crate::json::spec::binding_to_json;
use crate::{BindingSpec, Table};

#[derive(clap::Subcommand)]
pub enum Binding {
    /// Bind a queue or an exchange to an exchange
    #[command(alias = "declare")]
    Add(BindingFlags),
    /// List the bindings
    List {
        /// List only bindings from this exchange
        #[arg(short, long, value_name = "NAME")]
        exchange: Option<String>,
        /// List only bindings to this queue
        #[arg(short, long, value_name = "NAME")]
        queue: Option<String>,
    },
    /// Delete a binding
    Delete(BindingFlags),
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("destination").required(true).args(["queue", "to_exchange"])))]
pub struct BindingFlags {
    /// The source exchange
    #[arg(short, long, value_name = "NAME")]
    exchange: String,
    /// The destination queue
    #[arg(short, long, value_name = "NAME")]
    queue: Option<String>,
    /// The destination exchange
    #[arg(long, value_name = "NAME")]
    to_exchange: Option<String>,
    /// The key or pattern to match [default: the destination's name]
    #[arg(short, long)]
    key: Option<String>,
    /// What a headers exchange matches, as NAME=TEXT or NAME:=JSON; repeatable
    #[arg(long = "arg", value_name = "FIELD", value_parser = values::parse_field)]
    arguments: Vec<Field>,
}

impl BindingFlags {
    fn into_spec(self) -> BindingSpec {
        let spec = match self.queue {
            Some(queue) => BindingSpec::queue(queue, self.exchange),
            None => BindingSpec::exchange(self.to_exchange.unwrap_or_default(), self.exchange),
        };
        BindingSpec {
            key: self.key.unwrap_or(spec.key),
            arguments: values::build_table(self.arguments),
            ..spec
        }
    }
}

const COLUMNS: &[Column] = &[
    ("EXCHANGE", "source"),
    ("KEY", "routing_key"),
    ("TO", "destination_type"),
    ("NAME", "destination"),
    ("ARGUMENTS", "arguments"),
];

impl Binding {
    pub fn run(self, options: &Options) -> Result<()> {
        let connection = options.connect()?;
        let channel = connection.open_channel()?;
        let describe = |spec: &BindingSpec| binding_to_json(connection.vhost(), spec);
        match self {
            Self::Add(flags) => {
                let spec = flags.into_spec();
                channel.bind(spec.clone())?;
                options.print_result(format!("bound {}", format_binding(&spec)), describe(&spec))
            }
            Self::List { exchange, queue } => {
                let queue = queue.map(crate::Destination::Queue);
                let mut bindings = channel.bindings()?;
                bindings.retain(|binding| exchange.as_ref().is_none_or(|source| *source == binding.source));
                bindings.retain(|binding| queue.as_ref().is_none_or(|queue| *queue == binding.destination));
                options.print_list(COLUMNS, bindings.iter().map(describe))
            }
            Self::Delete(flags) => {
                let requested = flags.into_spec();
                let spec = channel
                    .bindings()?
                    .into_iter()
                    .find(|binding| is_same_binding(binding, &requested))
                    .ok_or_else(|| Failure {
                        exit_status: ExitStatus::NotFound,
                        message: format!(
                            "no binding of {} has these arguments: see `hutchmq binding list`",
                            format_binding(&requested)
                        ),
                    })?;
                channel.unbind(spec.clone())?;
                options.print_result(format!("unbound {}", format_binding(&spec)), describe(&spec))
            }
        }
    }
}

fn format_binding(spec: &BindingSpec) -> String {
    format!("{:?} to {:?} by key {:?}", spec.destination.name(), spec.source, spec.key)
}

/// Compares bindings without regard to integer widths, which the command line cannot express.
fn is_same_binding(left: &BindingSpec, right: &BindingSpec) -> bool {
    let is_subset = |subset: &Table, superset: &Table| {
        subset.iter().all(|(name, value)| superset.get(name).is_some_and(|other| other.is_equivalent(value)))
    };
    (&left.source, &left.destination, &left.key) == (&right.source, &right.destination, &right.key)
        && is_subset(&left.arguments, &right.arguments)
        && is_subset(&right.arguments, &left.arguments)
}
