//! `hutchmq policy` and `hutchmq operator-policy`.

use serde_json::json;

use super::failure::Result;
use super::options::Options;
use super::output::Column;
use crate::json::spec::{policy_to_json, settings_from_json};
use crate::json::{self, Fields};
use crate::{Policy, PolicyTarget, Table};

#[derive(clap::Subcommand)]
pub enum Policies {
    /// Create or replace a policy
    Set {
        name: String,
        /// A regular expression that may match any part of a name
        pattern: String,
        /// The settings as JSON, such as '{"max-length": 1000}'
        #[arg(value_parser = parse_definition)]
        definition: Table,
        /// all, queues, exchanges, classic_queues, quorum_queues or streams
        #[arg(long, value_name = "WHAT", default_value = "all")]
        apply_to: PolicyTarget,
        /// Of the matching policies, only the one with the highest priority applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
    },
    /// List the policies
    List,
    /// Delete a policy
    Delete { name: String },
}

fn parse_definition(text: &str) -> crate::Result<Table> {
    settings_from_json(Fields::from_json(&json::parse(text.as_bytes())?)?)
}

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("PATTERN", "pattern"),
    ("APPLIES TO", "apply-to"),
    ("PRIORITY", "priority"),
    ("DEFINITION", "definition"),
];

impl Policies {
    pub fn run(self, options: &Options) -> Result<()> {
        let connection = options.connect()?;
        let channel = connection.open_channel()?;
        match self {
            Self::Set { name, pattern, definition, apply_to, priority } => {
                let vhost = connection.vhost().into();
                let policy = Policy { vhost, name, pattern, apply_to, priority, definition };
                channel.set_policy(policy.clone())?;
                options.print_result(format!("set policy {:?}", policy.name), policy_to_json(&policy))
            }
            Self::List => options.print_list(COLUMNS, channel.policies()?.iter().map(policy_to_json)),
            Self::Delete { name } => {
                channel.delete_policy(&name)?;
                options.print_result(format!("deleted policy {name:?}"), json!({ "deleted": true }))
            }
        }
    }

    pub fn run_for_operator(self, options: &Options) -> Result<()> {
        let connection = options.connect_for_admin()?;
        let admin = connection.admin();
        let vhost = options.vhost.as_deref().unwrap_or(connection.vhost());
        match self {
            Self::Set { name, pattern, definition, apply_to, priority } => {
                let policy = Policy { vhost: vhost.into(), name, pattern, apply_to, priority, definition };
                admin.set_operator_policy(policy.clone())?;
                options
                    .print_result(format!("set operator policy {:?}", policy.name), policy_to_json(&policy))
            }
            Self::List => {
                let policies = admin.operator_policies()?;
                options.print_list(
                    COLUMNS,
                    policies.iter().filter(|policy| policy.vhost == vhost).map(policy_to_json),
                )
            }
            Self::Delete { name } => {
                admin.delete_operator_policy(vhost, &name)?;
                options.print_result(format!("deleted operator policy {name:?}"), json!({ "deleted": true }))
            }
        }
    }
}
