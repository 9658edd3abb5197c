//! The flags that all commands share: the broker to connect to, and the output format.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::failure::Result;
use super::output::{self, Column};
use super::values;
use crate::client::{BrokerUrl, HostAddress};
use crate::json::Json;
use crate::{Admin, Channel, ConnectOptions, Connection, Error, Event};

#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
pub struct Options {
    /// The broker, as hutch[s]://USER:PASSWORD@HOST:PORT/VHOST; separate a cluster's hosts with commas
    #[arg(long, global = true, env = "HUTCHMQ_URL", hide_env_values = true)]
    #[arg(default_value = Connection::DEFAULT_URL)]
    url: String,
    /// The virtual host; overrides the one in the URL
    #[arg(long, global = true, env = "HUTCHMQ_VHOST", value_name = "NAME")]
    pub vhost: Option<String>,
    /// The timeout of each request to the broker
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = values::parse_nonzero_duration)]
    pub timeout: Duration,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    /// Returns the URL, with its virtual host replaced by `--vhost`.
    pub fn url(&self) -> String {
        let (Some(vhost), Some((scheme, rest))) = (&self.vhost, self.url.split_once("://")) else {
            return self.url.clone();
        };
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        // An unescaped / in the password is kept, so that the URL parser reports it.
        let host_offset = rest.rfind('@').unwrap_or(0);
        let authority =
            &rest[..rest[host_offset..].find('/').map_or(rest.len(), |offset| host_offset + offset)];
        format!("{scheme}://{authority}/{}{query}", utf8_percent_encode(vhost, NON_ALPHANUMERIC))
    }

    /// Whether each of the URL's hosts is `localhost` or a loopback address.
    pub fn is_loopback(&self) -> bool {
        let is_loopback = |HostAddress { host, .. }: &HostAddress| {
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        };
        self.parse_url().is_some_and(|url| url.hosts.iter().all(is_loopback))
    }

    pub fn has_several_hosts(&self) -> bool {
        self.parse_url().is_some_and(|url| url.hosts.len() > 1)
    }

    fn parse_url(&self) -> Option<BrokerUrl> {
        BrokerUrl::parse(&self.url, &mut ConnectOptions::new()).ok()
    }

    /// Returns options that reconnect, and print connection events on standard error.
    pub fn connect_options(&self) -> ConnectOptions {
        ConnectOptions::new().name("hutchmq command").timeout(self.timeout).on_event(|event| {
            if matches!(
                event,
                Event::Blocked(_) | Event::Unblocked | Event::Retrying { .. } | Event::Restored
            ) {
                output::print_diagnostic(event);
            }
        })
    }

    pub fn connect(&self) -> Result<Connection> {
        Ok(self.connect_options().no_reconnect().open(&self.url())?)
    }

    pub fn open_channel(&self) -> Result<Channel> {
        Ok(self.connect()?.open_channel()?)
    }

    /// Connects for a broker-wide command. The user needs access to either the URL's virtual host or that
    /// of `--vhost`.
    pub fn connect_for_admin(&self) -> Result<Connection> {
        match self.connect_options().no_reconnect().open(&self.url) {
            Err(Error::AccessRefused(_) | Error::NotFound { .. }) if self.vhost.is_some() => self.connect(),
            opened => Ok(opened?),
        }
    }

    pub fn open_admin(&self) -> Result<Admin> {
        Ok(self.connect_for_admin()?.admin())
    }

    /// Whether `vhost` passes the `--vhost` filter.
    pub fn includes_vhost(&self, vhost: &str) -> bool {
        self.vhost.as_ref().is_none_or(|selected| selected == vhost)
    }

    /// Prints a command's result as `text`, or as `json` with `--json`.
    pub fn print_result(&self, text: impl AsRef<str>, json: Json) -> Result<()> {
        output::print(if self.json { output::format_json_line(&json) } else { output::escape(text.as_ref()) })
    }

    /// Prints `rows` as a table of `columns`, or with `--json` as an array of complete objects.
    pub fn print_list(&self, columns: &[Column], rows: impl IntoIterator<Item = Json>) -> Result<()> {
        output::print(if self.json {
            output::format_json_line(&Json::from_iter(rows))
        } else {
            output::format_table(columns, rows)
        })
    }

    /// Prints all fields of one object.
    pub fn print_object(&self, object: &Json) -> Result<()> {
        output::print(if self.json {
            output::format_json_line(object)
        } else {
            output::format_fields(object)
        })
    }
}
