//! The subcommands of `hutchmq user` for topic permissions.

use serde_json::json;

use super::failure::Result;
use super::options::Options;
use super::output::Column;
use crate::json::restrictions::topic_permission_to_json;
use crate::{Admin, TopicPermission};

#[derive(clap::Subcommand)]
pub enum TopicCommand {
    /// Restrict the keys that a user may use on a topic exchange. A pattern may contain {username} and {vhost}
    SetTopicPermission {
        name: String,
        exchange: String,
        /// The routing keys that the user may publish with
        #[arg(long, value_name = "REGEX")]
        write: String,
        /// The binding keys that the user may bind and unbind
        #[arg(long, value_name = "REGEX")]
        read: String,
    },
    /// Allow a user all keys again, on one exchange or on all in the virtual host
    ClearTopicPermissions { name: String, exchange: Option<String> },
    /// List the topic permissions of one user, or of all
    TopicPermissions { name: Option<String> },
}

const COLUMNS: &[Column] =
    &[("USER", "user"), ("VHOST", "vhost"), ("EXCHANGE", "exchange"), ("WRITE", "write"), ("READ", "read")];

impl TopicCommand {
    pub fn run(self, options: &Options, admin: &Admin, vhost: &str) -> Result<()> {
        match self {
            Self::SetTopicPermission { name, exchange, write, read } => {
                let text = format!(
                    "{name:?} may write {write:?} and read {read:?} on exchange {exchange:?} in {vhost:?}"
                );
                let permission = TopicPermission { user: name, vhost: vhost.into(), exchange, write, read };
                admin.set_topic_permission(permission.clone())?;
                options.print_result(text, topic_permission_to_json(&permission))
            }
            Self::ClearTopicPermissions { name, exchange } => {
                admin.clear_topic_permissions(&name, vhost, exchange.as_deref())?;
                let scope = exchange.map(|exchange| format!(" on exchange {exchange:?}")).unwrap_or_default();
                let text = format!("{name:?} has no topic permissions{scope} in {vhost:?}");
                options.print_result(text, json!({ "deleted": true }))
            }
            Self::TopicPermissions { name } => {
                let mut permissions = admin.topic_permissions()?;
                permissions.retain(|permission| {
                    options.includes_vhost(&permission.vhost)
                        && name.as_ref().is_none_or(|name| *name == permission.user)
                });
                options.print_list(COLUMNS, permissions.iter().map(topic_permission_to_json))
            }
        }
    }
}
