//! An authenticated request, as passed to the handlers.

use std::str::FromStr;
use std::sync::Arc;

use ureq_proto::http::StatusCode;

use super::body::estimate_body_memory;
use super::connection::Request;
use super::host;
use super::node::Node;
use super::response::{HttpError, HttpResult};
use crate::broker::{Admin, Core, Principal, Vhost};
use crate::json::{self, Json, MAX_JSON_VALUES, count_values};
use crate::model::ClusterStatus;
use crate::net::ListenerInfo;
use crate::threads::contain_panic;

/// The size limit of a request body, except for publishes and definitions.
pub(super) const MAX_BODY_BYTES: usize = 1024 * 1024;

/// A route's parameter names and their percent-decoded values.
#[derive(Default)]
pub(super) struct PathParams(pub Vec<(String, String)>);

impl PathParams {
    pub fn find_param(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(existing, _)| existing == name).map(|(_, value)| value.as_str())
    }

    pub fn get_param(&self, name: &str) -> &str {
        self.find_param(name).expect("the handler's routes define this parameter")
    }
}

/// A request that the node answers itself.
pub(super) struct NodeContext<'a, 'c> {
    pub node: &'a dyn Node,
    pub listeners: &'a [ListenerInfo],
    pub request: &'a mut Request<'c>,
    pub path_params: PathParams,
}

/// A request that a broker answers.
pub(super) struct RequestContext<'a, 'c> {
    pub core: &'a Arc<Core>,
    pub listeners: &'a [ListenerInfo],
    principal: Principal,
    pub admin: Admin,
    pub request: &'a mut Request<'c>,
    pub path_params: PathParams,
    /// `None` for a standalone broker.
    pub cluster_status: Option<ClusterStatus>,
    pub node_name: String,
}

impl<'a, 'c> RequestContext<'a, 'c> {
    pub fn new(
        core: &'a Arc<Core>,
        listeners: &'a [ListenerInfo],
        principal: Principal,
        request: &'a mut Request<'c>,
    ) -> Self {
        let cluster_status = core.cluster().get_status();
        Self {
            core,
            listeners,
            admin: core.create_admin(&principal),
            principal,
            request,
            path_params: PathParams::default(),
            node_name: host::format_own_name(cluster_status.as_ref()),
            cluster_status,
        }
    }

    pub fn find_path_param(&self, name: &str) -> Option<&str> {
        self.path_params.find_param(name)
    }

    pub fn get_path_param(&self, name: &str) -> &str {
        self.path_params.get_param(name)
    }

    /// Returns an exchange name. `amq.default` maps to the empty name, which a path cannot contain.
    pub fn get_exchange_param(&self, param_name: &str) -> &str {
        Some(self.get_path_param(param_name)).filter(|name| *name != "amq.default").unwrap_or_default()
    }

    pub fn parse_query_param<T: FromStr>(&self, name: &str) -> HttpResult<Option<T>> {
        let invalid_error = |text: &str| HttpError::bad_request(format!("{text:?} is not a valid {name}"));
        self.request
            .get_query_param(name)
            .map(|text| text.parse().map_err(|_| invalid_error(&text)))
            .transpose()
    }

    pub fn parse_query_bool(&self, name: &str) -> HttpResult<bool> {
        self.request.parse_query_bool(name)
    }

    /// Reads the body as JSON. An empty body is treated as an empty object.
    pub fn read_json(&mut self) -> HttpResult<Json> {
        self.read_json_with_limit(MAX_BODY_BYTES)
    }

    pub fn read_json_with_limit(&mut self, limit_bytes: usize) -> HttpResult<Json> {
        let body = self.request.read_body(limit_bytes)?;
        let value_count = count_values(&body);
        if value_count > MAX_JSON_VALUES {
            let reason = format!("the body contains more than {MAX_JSON_VALUES} JSON values");
            return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        self.request.body_reservation.resize(estimate_body_memory(body.len(), value_count));
        Ok(contain_panic("the JSON parser", || json::parse(if body.is_empty() { b"{}" } else { &body }))??)
    }

    /// Returns the vhost in the path. Fails unless it exists and is visible to the user.
    pub fn get_vhost(&self) -> HttpResult<Vhost> {
        Ok(self.core.open_vhost(&self.principal, self.get_path_param("vhost"))?)
    }

    /// Returns the vhost in the path, or else every vhost that is visible to the user.
    pub fn list_vhosts(&self) -> HttpResult<Vec<Vhost>> {
        if self.find_path_param("vhost").is_some() {
            return Ok(vec![self.get_vhost()?]);
        }
        Ok(self
            .admin
            .list_vhosts()
            .iter()
            .filter_map(|name| self.core.open_vhost(&self.principal, name).ok())
            .collect())
    }

    /// Returns the vhost name in the path, if any. Fails like [`Self::get_vhost`].
    pub fn check_vhost_param(&self) -> HttpResult<Option<&str>> {
        self.find_path_param("vhost").map(|name| self.get_vhost().map(|_| name)).transpose()
    }

    /// Returns whether the path parameter `param_name` is absent or equals `value`.
    pub fn matches_path_param(&self, param_name: &str, value: &str) -> bool {
        self.find_path_param(param_name).is_none_or(|requested| requested == value)
    }
}
