//! Bindings: list, show, create and delete.
//!
//! A binding has no name. Given its source and destination, its `properties_key` identifies it: the
//! percent-encoded routing key, then `~` and a hash of the arguments, if any. With neither, it is `~`.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::json;
use sha2::{Digest, Sha256};
use ureq_proto::http::header;

use super::access::is_access_requested;
use crate::broker::Vhost;
use crate::http::context::RequestContext;
use crate::http::list::{Row, render_list, render_object};
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::{Fields, Json, spec, table_to_json};
use crate::model::{BindingSpec, Destination, Result, Table};

pub(super) fn list_bindings(context: &mut RequestContext) -> HttpResult {
    let mut rows = Vec::new();
    for vhost in context.list_vhosts()? {
        let bindings = collect_default_bindings(context, &vhost).chain(vhost.list_bindings()?);
        rows.extend(to_rows(context, &vhost, bindings)?);
    }
    render_list(context, rows)
}

pub(super) fn list_by_source(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let rows = match context.get_exchange_param("exchange") {
        "" => to_rows(context, &vhost, collect_default_bindings(context, &vhost))?,
        source => to_rows(context, &vhost, vhost.list_bindings_from(source)?)?,
    };
    render_list(context, rows)
}

pub(super) fn list_by_destination_exchange(context: &mut RequestContext) -> HttpResult {
    list_by_destination(context, Destination::Exchange(context.get_exchange_param("exchange").into()))
}

pub(super) fn list_by_destination_queue(context: &mut RequestContext) -> HttpResult {
    list_by_destination(context, Destination::Queue(context.get_path_param("queue").into()))
}

fn list_by_destination(context: &RequestContext, destination: Destination) -> HttpResult {
    let vhost = context.get_vhost()?;
    render_list(context, to_rows(context, &vhost, collect_bindings_to(&vhost, destination)?)?)
}

pub(super) fn list_between(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    render_list(context, to_rows(context, &vhost, collect_bindings_between(context, &vhost)?)?)
}

pub(super) fn get_binding(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    render_object(context, &to_rows(context, &vhost, [find_binding(context, &vhost)?])?[0])
}

pub(super) fn create_binding(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let binding = spec::binding_from_json(
        context.get_exchange_param("source"),
        parse_destination(context)?,
        Fields::from_json(&body)?,
    )?;
    let location = format!(
        "{}/{}",
        percent_encode(context.get_path_param("destination")),
        percent_encode(&format_properties_key(&binding))
    );
    vhost.bind(binding)?.wait()?;
    Ok(Response::created().with_header(header::LOCATION, location))
}

pub(super) fn delete_binding(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    vhost.unbind(find_binding(context, &vhost)?)?.wait()?;
    Ok(Response::no_content())
}

fn parse_destination(context: &RequestContext) -> HttpResult<Destination> {
    match context.get_path_param("kind") {
        "q" => Ok(Destination::Queue(context.get_path_param("destination").into())),
        "e" => Ok(Destination::Exchange(context.get_exchange_param("destination").into())),
        _ => Err(HttpError::not_found("the destination type must be q (queue) or e (exchange)")),
    }
}

fn collect_default_bindings(
    context: &RequestContext,
    vhost: &Vhost,
) -> impl Iterator<Item = BindingSpec> + use<> {
    let mut queues = context.admin.list_queue_handles(Some(vhost.name()));
    queues.sort_unstable_by(|left, right| left.full_name().cmp(&right.full_name()));
    queues.into_iter().map(|queue| BindingSpec::queue(queue.full_name().1, ""))
}

/// Fails if the destination does not exist.
fn collect_bindings_to(
    vhost: &Vhost,
    destination: Destination,
) -> Result<impl Iterator<Item = BindingSpec> + use<>> {
    let implicit = match &destination {
        Destination::Queue(name) => Some(BindingSpec::queue(name, "")),
        Destination::Exchange(_) => None,
    };
    Ok(implicit.into_iter().chain(vhost.list_bindings_to(&destination)?))
}

fn collect_bindings_between(context: &RequestContext, vhost: &Vhost) -> HttpResult<Vec<BindingSpec>> {
    let source = vhost.get_exchange(context.get_exchange_param("source"))?.name;
    Ok(collect_bindings_to(vhost, parse_destination(context)?)?
        .filter(|binding| binding.source == source)
        .collect())
}

/// Compares decoded keys, because users often pass a plain routing key as the `properties_key`.
fn find_binding(context: &RequestContext, vhost: &Vhost) -> HttpResult<BindingSpec> {
    let properties_key = context.get_path_param("key");
    let (key, hash) = properties_key.split_once('~').unwrap_or((properties_key, ""));
    let key: Vec<u8> = percent_decode_str(&key.replace('+', " ")).collect();
    let mut bindings = collect_bindings_between(context, vhost)?.into_iter();
    bindings
        .find(|binding| binding.key.as_bytes() == key && hash_arguments(&binding.arguments) == hash)
        .ok_or_else(|| HttpError::not_found(format!("no binding has the properties_key {properties_key:?}")))
}

fn format_properties_key(binding: &BindingSpec) -> String {
    let key = percent_encode(&binding.key).replace("%20", "+");
    let hash = hash_arguments(&binding.arguments);
    if hash.is_empty() && !key.is_empty() { key } else { format!("{key}~{hash}") }
}

fn hash_arguments(arguments: &Table) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    let mut json = table_to_json(arguments);
    json.sort_all_objects();
    BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(json.to_string())[..9])
}

fn percent_encode(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

struct BindingRow {
    vhost: String,
    spec: BindingSpec,
    /// `None` unless the request asks for the field `access`.
    can_delete: Option<bool>,
}

fn to_rows(
    context: &RequestContext,
    vhost: &Vhost,
    specs: impl IntoIterator<Item = BindingSpec>,
) -> HttpResult<Vec<BindingRow>> {
    let includes_access = is_access_requested(context)?;
    let to_row = |spec| {
        let can_delete = includes_access.then(|| vhost.can_unbind(&spec));
        BindingRow { vhost: vhost.name().into(), spec, can_delete }
    };
    Ok(specs.into_iter().map(to_row).collect())
}

impl Row for BindingRow {
    fn name(&self) -> &str {
        self.spec.destination.name()
    }

    fn to_json(&self, _: &str, _: &dyn Fn(&str) -> bool) -> Json {
        let mut json = spec::binding_to_json(&self.vhost, &self.spec);
        json["properties_key"] = format_properties_key(&self.spec).into();
        if let Some(can_delete) = self.can_delete {
            json["access"] = json!({ "delete": can_delete });
        }
        json
    }
}
