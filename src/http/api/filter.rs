//! Parses the message filter in the body of a peek, a delete or a redrive.

use crate::http::response::{HttpError, HttpResult};
use crate::json::{Fields, MESSAGE_STATES};
use crate::model::MessageFilter;

const FILTER_FIELDS: [&str; 4] = ["ids", "headers", "contains", "state"];

/// Refuses any field that is neither the filter's nor in `other_fields`: ignoring a mistyped condition would select
/// more messages than intended.
pub(super) fn parse_filter(fields: Fields<'_>, other_fields: &[&str]) -> HttpResult<MessageFilter> {
    fields.check_names(&[&FILTER_FIELDS, other_fields].concat())?;
    let mut filter = MessageFilter::new();
    if fields.get("ids").is_some() {
        filter = filter.ids(fields.get_strings("ids")?);
    }
    for (name, value) in fields.get_table("headers")?.iter() {
        filter = filter.with_header_value(&name.to_str_lossy(), value)?;
    }
    if let Some(text) = fields.get_str("contains")? {
        filter = filter.contains(text);
    }
    if let Some(state) = fields.get_str("state")? {
        filter = filter.state(parse_choice("state", state, MESSAGE_STATES)?);
    }
    Ok(filter)
}

/// Refuses a condition that is present but has no value, which an unset variable produces.
pub(super) fn check_conditions_set(fields: Fields<'_>) -> HttpResult<()> {
    for (name, value) in fields.iter().filter(|(name, _)| FILTER_FIELDS.contains(name)) {
        if value.is_null() || name == "headers" && fields.get_object(name)?.iter().next().is_none() {
            return Err(HttpError::bad_request(format!("{name:?} is {value}: set it or omit it")));
        }
    }
    Ok(())
}

pub(super) fn parse_choice<T: Copy, const N: usize>(
    field: &str,
    value: &str,
    choices: [(&str, T); N],
) -> HttpResult<T> {
    let describe_choices =
        || format!("{field:?} must be one of {}", choices.map(|(name, _)| name).join(", "));
    let matched = choices.iter().find(|(name, _)| *name == value).map(|(_, choice)| *choice);
    matched.ok_or_else(|| HttpError::bad_request(describe_choices()))
}
