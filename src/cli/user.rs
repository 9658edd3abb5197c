//! `hutchmq user`: users, their passwords, and their permissions.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use serde_json::json;

use super::failure::{Failure, Result};
use super::files::Input;
use super::limit::LimitCommand;
use super::options::Options;
use super::output::Column;
use super::topic_permission::TopicCommand;
use crate::json::Json;
use crate::json::spec::permission_to_json;
use crate::server::read_password;
use crate::{Admin, Entity, Error, Password, Permission, UserSpec};

#[derive(clap::Subcommand)]
pub enum User {
    /// Add a user, without permissions until `grant`. The password is prompted for, or read from standard
    /// input
    #[command(alias = "create")]
    Add {
        name: String,
        #[command(flatten)]
        password: PasswordSource,
        /// Roles, separated by commas
        #[arg(long, alias = "tag", value_delimiter = ',', value_parser = TAGS)]
        tags: Vec<String>,
    },
    /// List the users
    List,
    /// Change a user's password
    Password {
        name: String,
        #[command(flatten)]
        password: PasswordSource,
    },
    /// Replace a user's roles
    Tags {
        name: String,
        /// The new roles; omit them to remove all
        #[arg(value_delimiter = ',', value_parser = TAGS)]
        tags: Vec<String>,
    },
    /// Delete a user, and close their connections
    Delete { name: String },
    /// Set a user's permissions in the virtual host: all, or only those given as flags
    Grant(Grant),
    /// Revoke all of a user's permissions in the virtual host
    Revoke { name: String },
    /// List the permissions of one user, or of all
    Permissions { name: Option<String> },
    #[command(flatten)]
    Topic(TopicCommand),
    #[command(flatten)]
    Limit(LimitCommand),
}

const TAGS: [&str; 5] = ["administrator", "monitoring", "policymaker", "management", "impersonator"];

#[derive(clap::Args)]
pub struct PasswordSource {
    /// Read the password from the first line of this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Disable the password, so that the user cannot log in
    #[arg(long, conflicts_with = "password_file")]
    no_password: bool,
}

#[derive(clap::Args)]
pub struct Grant {
    name: String,
    /// The names that the user may declare, update and delete
    #[arg(long, value_name = "REGEX")]
    configure: Option<String>,
    /// The exchanges that the user may publish to; the default exchange is amq.default
    #[arg(long, value_name = "REGEX")]
    write: Option<String>,
    /// The names that the user may consume from, purge and bind to
    #[arg(long, value_name = "REGEX")]
    read: Option<String>,
}

const PERMISSION_COLUMNS: &[Column] =
    &[("USER", "user"), ("VHOST", "vhost"), ("CONFIGURE", "configure"), ("WRITE", "write"), ("READ", "read")];

impl User {
    pub fn run(self, options: &Options) -> Result<()> {
        let connection = options.connect_for_admin()?;
        let admin = connection.admin();
        let vhost = options.vhost.as_deref().unwrap_or(connection.vhost());
        let save = |verb: &str, user: UserSpec| {
            let text = format!("{verb} user {:?}", user.name);
            let json = describe_user(&user);
            admin.set_user(user)?;
            options.print_result(text, json)
        };
        match self {
            Self::Add { name, .. } if admin.users()?.iter().any(|user| user.name == name) => Err(
                Failure::new(format!("user {name:?} exists: see `hutchmq user password` and `user tags`")),
            ),
            Self::Add { name, password, tags } => {
                save("added", UserSpec { name, password: Some(password.read()?), tags })
            }
            Self::List => options
                .print_list(&[("NAME", "name"), ("TAGS", "tags")], admin.users()?.iter().map(describe_user)),
            Self::Password { name, password } => {
                let user = find_user(&admin, &name)?;
                save("changed", UserSpec { password: Some(password.read()?), ..user })
            }
            Self::Tags { name, tags } => {
                save("changed", UserSpec { tags, password: None, ..find_user(&admin, &name)? })
            }
            Self::Delete { name } => {
                admin.delete_user(&name)?;
                options.print_result(format!("deleted user {name:?}"), json!({ "deleted": true }))
            }
            Self::Grant(grant) => {
                let permission = grant.into_permission(vhost);
                admin.set_permission(permission.clone())?;
                let Permission { user, configure, write, read, .. } = &permission;
                let text = format!(
                    "{user:?} may configure {configure:?}, write {write:?} and read {read:?} in {vhost:?}"
                );
                options.print_result(text, permission_to_json(&permission))
            }
            Self::Topic(command) => command.run(options, &admin, vhost),
            Self::Limit(command) => command.run(options, &admin, Entity::User),
            Self::Revoke { name } => {
                admin.clear_permission(&name, vhost)?;
                options.print_result(
                    format!("{name:?} has no permissions in {vhost:?}"),
                    json!({ "deleted": true }),
                )
            }
            Self::Permissions { name } => {
                let user = name.map(|name| find_user(&admin, &name)).transpose()?;
                let mut permissions = admin.permissions()?;
                permissions.retain(|permission| {
                    options.includes_vhost(&permission.vhost)
                        && user.as_ref().is_none_or(|user| user.name == permission.user)
                });
                options.print_list(PERMISSION_COLUMNS, permissions.iter().map(permission_to_json))
            }
        }
    }
}

/// Returns the user's name and tags, without the password hash.
pub fn describe_user(user: &UserSpec) -> Json {
    json!({ "name": user.name, "tags": user.tags })
}

fn find_user(admin: &Admin, name: &str) -> crate::Result<UserSpec> {
    admin
        .users()?
        .into_iter()
        .find(|user| user.name == name)
        .ok_or_else(|| Error::not_found(Entity::User, name))
}

impl Grant {
    fn into_permission(self, vhost: &str) -> Permission {
        match [self.configure, self.write, self.read] {
            [None, None, None] => Permission::all(self.name, vhost),
            patterns => {
                let [configure, write, read] = patterns.map(Option::unwrap_or_default);
                Permission { user: self.name, vhost: vhost.into(), configure, write, read }
            }
        }
    }
}

impl PasswordSource {
    pub fn read(self) -> Result<Password> {
        let password = match self.password_file {
            _ if self.no_password => return Ok(Password::Disabled),
            Some(path) => read_password(&path)?,
            None if io::stdin().is_terminal() => prompt_for_password()?,
            None => {
                let line = Input::open("-".as_ref())?.read_line(b'\n', || Ok(()))?.unwrap_or_default();
                String::from_utf8(line.into()).map_err(|_| Failure::usage("the password is not UTF-8"))?
            }
        };
        if password.is_empty() {
            return Err(Failure::usage("the password is empty: type it, pipe it in, or use --password-file"));
        }
        Ok(Password::Clear(password))
    }
}

fn prompt_for_password() -> Result<String> {
    let terminal = console::Term::stderr();
    let prompt_line = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    let password = prompt_line("Password: ")?;
    if prompt_line("Again: ")? == password {
        Ok(password)
    } else {
        Err(Failure::usage("the passwords differ"))
    }
}
