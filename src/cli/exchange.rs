//! `hutchmq exchange`.

use serde_json::json;

use super::failure::Result;
use super::options::Options;
use super::output::Column;
use super::values::{self, Field};
use crate::json::spec::exchange_to_json;
use crate::{DeleteIf, Error, ExchangeKind, ExchangeSpec, Message};

#[derive(clap::Subcommand)]
pub enum Exchange {
    /// Create an exchange, unless it exists with the same settings
    #[command(alias = "add", alias = "create")]
    Declare(Declare),
    /// List the exchanges
    List,
    /// Show one exchange
    Show { name: String },
    /// Delete an exchange and its bindings
    Delete {
        name: String,
        /// Delete it only if it has no bindings
        #[arg(long)]
        if_unused: bool,
        /// Succeed if the exchange does not exist
        #[arg(long)]
        if_exists: bool,
    },
    /// List the queues that a message would reach, without publishing it
    Trace {
        name: String,
        /// The routing key
        #[arg(short, long, default_value = "")]
        key: String,
        /// A header, as NAME=TEXT or NAME:=JSON; repeatable
        #[arg(short = 'H', long, value_name = "FIELD", value_parser = values::parse_field)]
        header: Vec<Field>,
    },
}

#[derive(clap::Args)]
pub struct Declare {
    name: String,
    /// direct, fanout, topic, headers or x-consistent-hash
    #[arg(short = 't', long = "type", value_name = "TYPE", default_value = "direct")]
    kind: ExchangeKind,
    /// Declare it non-durable, to match another client's declaration. It still survives a restart
    #[arg(long)]
    transient: bool,
    /// Delete it when its last binding is deleted
    #[arg(long)]
    auto_delete: bool,
    /// Accept messages only from other exchanges, not from publishers
    #[arg(long)]
    internal: bool,
    /// Route messages that match no binding to this exchange
    #[arg(long, value_name = "NAME")]
    alternate_exchange: Option<String>,
    /// Any other argument, as NAME=TEXT or NAME:=JSON; repeatable
    #[arg(long = "arg", value_name = "FIELD", value_parser = values::parse_field)]
    arguments: Vec<Field>,
}

impl Declare {
    fn into_spec(self) -> ExchangeSpec {
        let Self { name, kind, transient, auto_delete, internal, alternate_exchange, arguments } = self;
        let arguments = values::build_table(arguments);
        let spec = ExchangeSpec { name, kind, durable: !transient, auto_delete, internal, arguments };
        match &alternate_exchange {
            Some(name) => spec.alternate_exchange(name),
            None => spec,
        }
    }
}

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("TYPE", "type"),
    ("DURABLE", "durable"),
    ("AUTO-DELETE", "auto_delete"),
    ("INTERNAL", "internal"),
    ("ARGUMENTS", "arguments"),
];

impl Exchange {
    pub fn run(self, options: &Options) -> Result<()> {
        let connection = options.connect()?;
        let channel = connection.open_channel()?;
        let describe = |spec: &ExchangeSpec| exchange_to_json(connection.vhost(), spec);
        match self {
            Self::Declare(declare) => {
                let spec = declare.into_spec();
                channel.declare_exchange(spec.clone())?;
                options.print_result(format!("declared exchange {:?}", spec.name), describe(&spec))
            }
            Self::List => options.print_list(COLUMNS, channel.exchanges()?.iter().map(describe)),
            Self::Show { name } => options.print_object(&describe(&channel.exchange(&name)?)),
            Self::Delete { name, if_unused, if_exists } => match channel.exchange(&name) {
                Err(Error::NotFound { .. }) if if_exists => options
                    .print_result(format!("there is no exchange {name:?}"), json!({ "deleted": false })),
                found => {
                    channel.delete_exchange_if(&found?.name, DeleteIf { unused: if_unused, empty: false })?;
                    options.print_result(format!("deleted exchange {name:?}"), json!({ "deleted": true }))
                }
            },
            Self::Trace { name, key, header } => {
                let message = header
                    .into_iter()
                    .fold(Message::new(""), |message, Field(name, value)| message.header(name, value));
                let queues = channel.trace(&name, &key, message)?;
                options.print_list(&[("QUEUE", "name")], queues.iter().map(|name| json!({ "name": name })))
            }
        }
    }
}
