//! The subcommands for limits, which `hutchmq user` and `hutchmq vhost` share.

use serde_json::json;

use super::failure::{Failure, Result};
use super::options::Options;
use crate::json::Json;
use crate::{Admin, Entity, Limit, LimitKind};

#[derive(clap::Subcommand)]
pub enum LimitCommand {
    /// Limit the number of connections, a user's channels, or a virtual host's queues
    SetLimit {
        name: String,
        /// max-connections, max-channels (of a user) or max-queues (of a virtual host)
        limit: String,
        /// The maximum count; a negative one means unlimited
        #[arg(allow_negative_numbers = true)]
        value: i64,
    },
    /// Remove a limit
    ClearLimit {
        name: String,
        /// As for `set-limit`
        limit: String,
    },
    /// List the limits
    Limits { name: Option<String> },
}

impl LimitCommand {
    /// `entity` is what the command's name refers to: a user or a virtual host.
    pub fn run(self, options: &Options, admin: &Admin, entity: Entity) -> Result<()> {
        let parse_kind =
            |name: &str| LimitKind::parse(entity, name).map_err(|error| Failure::usage(error.to_string()));
        match self {
            Self::SetLimit { name, limit, value } => {
                let text = format!("set {limit} of {entity} {name:?} to {value}");
                let limit = Limit::new(name, parse_kind(&limit)?, value);
                admin.set_limit(limit.clone())?;
                options.print_result(text, describe_limit(&limit))
            }
            Self::ClearLimit { name, limit } => {
                admin.clear_limit(&name, parse_kind(&limit)?)?;
                options.print_result(format!("{entity} {name:?} has no {limit}"), json!({ "deleted": true }))
            }
            Self::Limits { name } => {
                let mut limits = admin.limits()?;
                limits.retain(|limit| {
                    limit.kind.owner_entity() == entity
                        && name.as_ref().is_none_or(|name| *name == limit.owner)
                });
                let columns = [("NAME", "name"), ("LIMIT", "limit"), ("VALUE", "value")];
                options.print_list(&columns, limits.iter().map(describe_limit))
            }
        }
    }
}

fn describe_limit(limit: &Limit) -> Json {
    json!({ "name": limit.owner, "limit": limit.kind.name(), "value": limit.value })
}
