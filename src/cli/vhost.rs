//! `hutchmq vhost`.

use serde_json::json;

use super::failure::Result;
use super::limit::LimitCommand;
use super::options::Options;
use crate::json::vhost_to_json;
use crate::model::{Entity, QueueType, VhostMetadata};

#[derive(clap::Subcommand)]
pub enum Vhost {
    /// Create a virtual host and grant yourself every permission in it, or update its metadata
    #[command(alias = "declare", alias = "create")]
    Add {
        name: String,
        /// A free-text description
        #[arg(long)]
        description: Option<String>,
        /// Labels, separated by commas
        #[arg(long, value_delimiter = ',')]
        tags: Option<Vec<String>>,
        /// The type of new durable queues without x-queue-type: classic, quorum or stream
        #[arg(long, value_name = "TYPE")]
        default_queue_type: Option<QueueType>,
    },
    /// List the virtual hosts
    List,
    /// Delete a virtual host with all its queues and messages
    Delete { name: String },
    /// Protect a virtual host from deletion
    Protect { name: String },
    /// Allow a virtual host to be deleted again
    Unprotect { name: String },
    #[command(flatten)]
    Limit(LimitCommand),
}

impl Vhost {
    pub fn run(self, options: &Options) -> Result<()> {
        let admin = options.open_admin()?;
        match self {
            Self::Add { name, description, tags, default_queue_type } => {
                let existing = admin.vhost_metadata()?.into_iter().find(|(vhost, _)| *vhost == name);
                let existing = existing.map(|(_, metadata)| metadata).unwrap_or_default();
                let mut tags = tags.unwrap_or(existing.tags);
                tags.retain(|tag| !tag.is_empty());
                let description = description.unwrap_or(existing.description);
                admin.set_vhost(
                    &name,
                    VhostMetadata { description, tags, default_queue_type, protected_from_deletion: None },
                )?;
                options.print_result(format!("added vhost {name:?}"), json!({ "name": name }))
            }
            Self::List => {
                let columns = [
                    ("NAME", "name"),
                    ("DEFAULT QUEUE TYPE", "default_queue_type"),
                    ("TAGS", "tags"),
                    ("PROTECTED", "protected_from_deletion"),
                    ("DESCRIPTION", "description"),
                ];
                let vhosts = admin.vhost_metadata()?;
                options.print_list(
                    &columns,
                    vhosts.iter().map(|(name, metadata)| {
                        let mut row = vhost_to_json(name, metadata);
                        row["protected_from_deletion"] = metadata.is_protected().into();
                        row
                    }),
                )
            }
            Self::Protect { name } => {
                admin.set_deletion_protection(&name, true)?;
                options.print_result(
                    format!("vhost {name:?} is protected from deletion"),
                    json!({ "protected_from_deletion": true }),
                )
            }
            Self::Unprotect { name } => {
                admin.set_deletion_protection(&name, false)?;
                options.print_result(
                    format!("vhost {name:?} can be deleted"),
                    json!({ "protected_from_deletion": false }),
                )
            }
            Self::Limit(command) => command.run(options, &admin, Entity::Vhost),
            Self::Delete { name } => {
                admin.delete_vhost(&name)?;
                options.print_result(format!("deleted vhost {name:?}"), json!({ "deleted": true }))
            }
        }
    }
}
