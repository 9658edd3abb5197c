//! Messages: publish, trace, get, peek, redrive and delete.

use serde_json::json;

use super::filter::{check_conditions_set, parse_choice, parse_filter};
use super::to_epoch_millis;
use crate::broker::Vhost;
use crate::http::body::{MIN_WAITING_BYTES, reserve_memory};
use crate::http::context::{MAX_BODY_BYTES, RequestContext};
use crate::http::list::stream_array;
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::{self, Fields, Json, PayloadEncoding};
use crate::model::{Envelope, Error, Message, Outcome, PeekPage, PeekSpec, Peeked, Result, Selection};

const MAX_PEEK_COUNT: u32 = 1000;

const ACK_MODES: [(&str, Outcome); 4] = [
    ("ack_requeue_true", Outcome::Return),
    ("ack_requeue_false", Outcome::Ack),
    ("reject_requeue_true", Outcome::Requeue),
    ("reject_requeue_false", Outcome::Reject),
];

pub(super) fn publish_message(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    // Twice the maximum size allows for Base64 encoding or string escapes.
    let limit_bytes = context.core.limits().message_bytes.saturating_mul(2).saturating_add(MAX_BODY_BYTES);
    let body = context.read_json_with_limit(limit_bytes)?;
    let fields = Fields::from_json(&body)?;
    let message = build_envelope(context, fields, &json::payload_from_json(fields)?)?;
    drop(body);
    // What remains is the message, and the journal's copy of it.
    context.request.body_reservation.resize(2 * message.as_bytes().len());
    let result = match vhost.publish_message(message).map_err(Error::from).and_then(|stored| stored.wait()) {
        Ok(true) => json!({ "routed": true, "duplicate": true }),
        Ok(false) => json!({ "routed": true }),
        Err(Error::Unroutable { .. }) => json!({ "routed": false }),
        Err(error) => return Err(error.into()),
    };
    Ok(Response::json(&result))
}

pub(super) fn trace_route(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let envelope = build_envelope(context, Fields::from_json(&body)?, &[])?;
    Ok(Response::json(&json!({ "queues": vhost.trace_route(&envelope)? })))
}

pub(super) fn get_messages(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let fields = Fields::from_json(&body)?;
    let format = PayloadFormat::from_fields(fields)?;
    let outcome = parse_choice("ackmode", fields.require_str("ackmode")?, ACK_MODES)?;
    reserve_message_memory(context, &vhost)?;
    let taken = vhost.take_messages(
        context.get_path_param("queue"),
        fields.get_integer("count")?.unwrap_or(1),
        outcome,
    )?;
    Ok(stream_array(taken.into_iter().map(move |(delivered, remaining)| {
        let envelope = &delivered.envelope;
        let mut json = format.render(envelope.exchange(), envelope.routing_key(), &envelope.to_message());
        json["redelivered"] = delivered.redelivered.into();
        json["message_count"] = remaining.into();
        json
    })))
}

pub(super) fn peek_messages(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let fields = Fields::from_json(&body)?;
    let format = PayloadFormat::from_fields(fields)?;
    let mut filter = parse_filter(fields, &["count", "from", "scan_limit", "truncate", "encoding"])?;
    let scan_limit = fields.get_integer("scan_limit")?.unwrap_or(u64::MAX);
    let spec = PeekSpec {
        state: filter.state.take(),
        filter,
        from: fields.get_integer("from")?.unwrap_or(0),
        limit: fields.get_integer("count")?.unwrap_or(PeekSpec::default().limit),
    };
    if !(1..=MAX_PEEK_COUNT).contains(&spec.limit) {
        return Err(HttpError::bad_request(format!(
            "\"count\" is {}, but must be 1 to {MAX_PEEK_COUNT}",
            spec.limit
        )));
    }
    let mut page = PeekPage::starting_at(spec.from);
    loop {
        // A long search that has found little lets other requests use the memory between its steps.
        if page.size_bytes < MIN_WAITING_BYTES as u64 {
            context.request.response_reservation.resize(0);
            reserve_message_memory(context, &vhost)?;
        }
        page.append(
            vhost.peek_messages(context.get_path_param("queue"), spec.continue_after(&page))?.wait()?,
        );
        if spec.is_complete(&page) || page.scanned >= scan_limit {
            break;
        }
    }
    // The cursor is a string because JavaScript's numbers have only 53 bits of precision.
    let mut response = json!({ "next": page.next.map(|next| next.to_string()), "scanned": page.scanned });
    response["messages"] = page.messages.iter().map(|peeked| format.render_peeked(peeked)).collect();
    Ok(Response::stream_json(response))
}

pub(super) fn redrive_messages(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let fields = Fields::from_json(&body)?;
    let filter = parse_filter(fields, &["all"])?;
    let queue = context.get_path_param("queue");
    if fields.get_bool("all")?.unwrap_or(false) != filter.is_empty() {
        return Err(HttpError::bad_request(
            "set either \"all\": true or a filter, such as a list of \"ids\"",
        ));
    }
    if filter.is_empty() {
        let redriven = vhost.redrive_messages(queue, Selection::All)?.wait()?;
        return Ok(Response::json(&json!({ "moved": redriven.moved, "skipped": redriven.skipped })));
    }
    check_conditions_set(fields)?;
    let removal = vhost.redrive_matching(queue, filter)?.wait()?;
    Ok(render_removal(json!({ "moved": removal.removed, "skipped": removal.skipped }), removal.missing_ids))
}

pub(super) fn delete_messages(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let fields = Fields::from_json(&body)?;
    let filter = parse_filter(fields, &[])?;
    check_conditions_set(fields)?;
    let removal = vhost.delete_matching(context.get_path_param("queue"), filter)?.wait()?;
    Ok(render_removal(json!({ "deleted": removal.removed }), removal.missing_ids))
}

fn render_removal(mut counts: Json, missing_ids: Vec<String>) -> Response {
    if !missing_ids.is_empty() {
        counts["missing_ids"] = missing_ids.into();
    }
    Response::json(&counts)
}

pub(super) fn delete_message(context: &mut RequestContext) -> HttpResult {
    let queue = context.get_path_param("queue");
    let id = context.get_path_param("id");
    match context.get_vhost()?.delete_messages(queue, Selection::Ids(vec![id.into()]))?.wait()? {
        0 => Err(HttpError::not_found(format!("no message {id:?} is waiting in queue {queue:?}"))),
        deleted => Ok(Response::json(&json!({ "deleted": deleted }))),
    }
}

/// Blocks until there is memory for a response with messages.
fn reserve_message_memory(context: &mut RequestContext, vhost: &Vhost) -> HttpResult<()> {
    let reservation = &mut context.request.response_reservation;
    // The last message may exceed the response's limit, and each is copied while it is rendered.
    let message_bytes = context.core.limits().message_bytes.saturating_mul(2);
    reserve_memory(reservation, message_bytes.saturating_add(vhost.max_take_bytes()))
}

fn build_envelope(context: &RequestContext, fields: Fields<'_>, body: &[u8]) -> Result<Envelope> {
    let properties = json::properties_from_json(fields.get_object("properties")?)?;
    let routing_key = fields.require_str("routing_key")?;
    Envelope::new(
        context.get_exchange_param("exchange").as_bytes(),
        routing_key.as_bytes(),
        &properties,
        body,
    )
}

/// The requested encoding and truncation of message bodies.
#[derive(Clone, Copy)]
struct PayloadFormat {
    encoding: PayloadEncoding,
    max_bytes: usize,
}

impl PayloadFormat {
    fn from_fields(fields: Fields<'_>) -> HttpResult<Self> {
        let encoding = fields.get_str("encoding")?.unwrap_or("auto");
        let encoding = parse_choice(
            "encoding",
            encoding,
            [("auto", PayloadEncoding::Auto), ("base64", PayloadEncoding::Base64)],
        )?;
        Ok(Self { encoding, max_bytes: fields.get_integer("truncate")?.unwrap_or(usize::MAX) })
    }

    fn render(self, exchange: &[u8], routing_key: &[u8], message: &Message) -> Json {
        let body = &message.body[..];
        let payload_length = match str::from_utf8(body) {
            Ok(text) if self.encoding == PayloadEncoding::Auto => text.floor_char_boundary(self.max_bytes),
            _ => body.len().min(self.max_bytes),
        };
        let (payload, encoding) = json::payload_to_json(&body[..payload_length], self.encoding);
        let mut json = json!({
            "exchange": String::from_utf8_lossy(exchange),
            "routing_key": String::from_utf8_lossy(routing_key),
            "properties": json::properties_to_json(&message.properties),
            "payload_bytes": body.len(),
            "payload_encoding": encoding,
            "truncated": payload_length < body.len(),
        });
        json["payload"] = payload.into();
        json
    }

    fn render_peeked(self, peeked: &Peeked) -> Json {
        let mut json =
            self.render(peeked.exchange.as_bytes(), peeked.routing_key.as_bytes(), &peeked.message);
        json["handle"] = peeked.handle.as_str().into();
        json["state"] = json::state_to_json(peeked.state);
        json["redelivered"] = peeked.redelivered.into();
        json["delivery_count"] = peeked.delivery_count.into();
        json["hold_reason"] = peeked.hold_reason.as_deref().into();
        json["enqueued_at"] = to_epoch_millis(peeked.enqueued_at).into();
        json["due_at"] = peeked.due_at.map(to_epoch_millis).into();
        json
    }
}
