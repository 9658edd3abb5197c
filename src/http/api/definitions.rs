//! Exporting and importing definitions, of the entire broker or of one vhost.

use serde_json::json;

use crate::http::context::RequestContext;
use crate::http::multipart;
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json;

const MAX_DEFINITIONS_BYTES: usize = 64 * 1024 * 1024;

/// A dry run returns only the notes of the conversion for another broker.
pub(super) fn export_definitions(context: &mut RequestContext) -> HttpResult {
    // Every check precedes the export, which logs an audit line.
    context.admin.check_administrator()?;
    let vhost = context.check_vhost_param()?;
    let is_dry_run = context.parse_query_bool("dry_run")?;
    let is_for_rabbitmq = match context.request.get_query_param("for").as_deref() {
        None | Some("hutchmq") => false,
        Some("rabbitmq") => true,
        Some(other) => {
            return Err(HttpError::bad_request(format!("for ({other:?}) must be hutchmq or rabbitmq")));
        }
    };
    let definitions =
        if is_dry_run { context.admin.preview_export()? } else { context.admin.export_definitions()? };
    let mut file = json::write_definitions(&definitions, vhost);
    let notes = if is_for_rabbitmq { json::convert_for_rabbitmq(&mut file) } else { Vec::new() };
    Ok(Response::json(&if is_dry_run { json!({ "notes": notes }) } else { file }))
}

pub(super) fn import_definitions(context: &mut RequestContext) -> HttpResult {
    // The broker checks this too, but only after a large body has been read and parsed.
    context.admin.check_administrator()?;
    let body = context.request.read_body(MAX_DEFINITIONS_BYTES)?;
    let file = multipart::extract_file(context.request.get_header("content-type"), &body)?;
    let (definitions, mut report) = json::parse_definitions(file, context.check_vhost_param()?)?;
    if context.parse_query_bool("dry_run")? {
        let counts = json::Json::from_iter(json::count_definitions(&definitions));
        report.extend(context.admin.validate_definitions(definitions)?.wait()?);
        return Ok(Response::json(
            &json!({ "counts": counts, "notes": report.notes, "refusals": report.refusals }),
        ));
    }
    if !report.refusals.is_empty() {
        report.extend(context.admin.validate_definitions(definitions.clone())?.wait()?);
    }
    let mut notes = report.into_result()?;
    notes.extend(context.admin.import_definitions(definitions)?.wait()?);
    // Also log the notes, because RabbitMQ's tools do not print the response body.
    for note in &notes {
        log::warn!("importing definitions: {note}");
    }
    Ok(if notes.is_empty() { Response::no_content() } else { Response::json(&json!({ "notes": notes })) })
}
