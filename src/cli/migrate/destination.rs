//! The logins at the broker to migrate to.
//!
//! Messages are published by a temporary user. The import can change the password, tags and permissions of the
//! caller's own, and keeping `user_id` needs the `impersonator` tag.

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::checkpoint::build_name;
use super::source::Source;
use crate::cli::failure::{Context, ExitStatus, Result};
use crate::cli::options::Options;
use crate::cli::output;
use crate::client::BrokerUrl;
use crate::{Admin, Channel, ConnectOptions, Connection, Error, Password, Permission, UserSpec};

/// Logs in as the user of `--url`. If that is also the source's user, an earlier run may have imported its password.
pub fn connect_as_caller(options: &Options, source: &Source) -> Result<Connection> {
    let BrokerUrl { user, vhost, .. } = parse_caller_url(options)?;
    let source_login = &source.management.url;
    match options.connect_for_admin() {
        Err(failure) if failure.exit_status == ExitStatus::Denied && user == source_login.user => {
            let connection =
                connect_as(options, &user, &source_login.password, &vhost).map_err(|_| failure)?;
            output::print_diagnostic(format!("logged in as {user:?} with the password of --from"));
            Ok(connection)
        }
        result => result,
    }
}

pub fn parse_caller_url(options: &Options) -> crate::Result<BrokerUrl> {
    BrokerUrl::parse(&options.url(), &mut ConnectOptions::new())
}

fn connect_as(options: &Options, user: &str, password: &[u8], vhost: &str) -> crate::Result<Connection> {
    let url = options.url();
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let hosts = rest.split('/').next().and_then(|authority| authority.rsplit('@').next()).unwrap_or_default();
    let [user, password, vhost] =
        [user.as_bytes(), password, vhost.as_bytes()].map(|text| percent_encode(text, NON_ALPHANUMERIC));
    options
        .connect_options()
        .no_reconnect()
        .open(&format!("{scheme}://{user}:{password}@{hosts}/{vhost}{query}"))
}

pub struct MigrationUser<'a> {
    options: &'a Options,
    name: String,
    password: String,
    /// The vhost of the caller's connection, in which this user logs in for administration.
    admin_vhost: String,
}

impl<'a> MigrationUser<'a> {
    /// Replaces the user of any other run from the same source, which closes that run's connections.
    pub fn create(options: &'a Options, caller: &Connection, source: &Source) -> Result<Self> {
        let name = build_name(&[source.cluster_name(), options.vhost.as_deref().unwrap_or_default()]);
        let password = uuid::Uuid::new_v4().to_string();
        let admin = caller.admin();
        let create_user = || {
            match admin.delete_user(&name) {
                Ok(()) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
            let user = UserSpec::new(&name).password(Password::Clear(password.clone()));
            admin.set_user(user.tag("administrator").tag("impersonator"))?;
            admin.set_permission(Permission::all(&name, caller.vhost()))
        };
        create_user().context(|| format!("cannot create the temporary user {name:?}"))?;
        Ok(Self { options, name, password, admin_vhost: caller.vhost().into() })
    }

    pub fn connect_for_admin(&self) -> Result<Connection> {
        Ok(self.connect(&self.admin_vhost)?)
    }

    pub fn grant_access(&self, admin: &Admin, vhost: &str) -> Result<()> {
        Ok(admin.set_permission(Permission::all(&self.name, vhost))?)
    }

    /// Opens a transactional channel.
    pub fn open_channel(&self, vhost: &str) -> Result<Channel> {
        let channel = self.connect(vhost)?.open_channel()?;
        channel.select_transactions()?;
        Ok(channel.buffered())
    }

    /// Deletes the user. `admin` may be its own handle, and may have lost its connection.
    pub fn delete(self, admin: &Admin) {
        // The deletion closes the connection, possibly before the reply.
        let result = admin.delete_user(&self.name).or_else(|_| match self.connect(&self.admin_vhost) {
            Err(Error::LoginRefused(_)) => Ok(()),
            connection => connection?.admin().delete_user(&self.name),
        });
        if let Err(error) = result
            && !matches!(self.connect(&self.admin_vhost), Err(Error::LoginRefused(_)))
        {
            output::print_diagnostic(format!("cannot delete the temporary user {:?}: {error}", self.name));
        }
    }

    fn connect(&self, vhost: &str) -> crate::Result<Connection> {
        connect_as(self.options, &self.name, self.password.as_bytes(), vhost)
    }
}
