//! The flags that select messages for `queue peek`, `delete-message` and `redrive`.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::cli::failure::{ExitStatus, Failure, Result};
use crate::cli::values::{self, Field};
use crate::json::MESSAGE_STATES;
use crate::{Error, MessageFilter, MessageState};

#[derive(clap::Args)]
#[command(next_help_heading = "Filter (a message must meet every condition)")]
pub struct FilterFlags {
    /// Its message id or handle is this; repeat it to accept several
    #[arg(long, value_name = "ID")]
    id: Vec<String>,
    /// It has this header, compared as text; repeatable
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = values::parse_field)]
    header: Vec<Field>,
    /// Its body contains this text, case-sensitively; repeatable
    #[arg(long, value_name = "TEXT")]
    contains: Vec<String>,
    /// It is in this state
    #[arg(long, value_parser = create_state_parser())]
    state: Option<MessageState>,
}

fn create_state_parser() -> impl TypedValueParser<Value = MessageState> {
    let find_state = |name: String| {
        MESSAGE_STATES.iter().find(|(state_name, _)| *state_name == name).map(|(_, state)| *state)
    };
    PossibleValuesParser::new(MESSAGE_STATES.map(|(name, _)| name))
        .try_map(move |name| find_state(name).ok_or("no such state"))
}

impl FilterFlags {
    /// Builds the filter. The positional `ids` are equivalent to `--id`.
    pub fn into_filter(self, mut ids: Vec<String>) -> Result<MessageFilter> {
        ids.extend(self.id);
        let mut filter = MessageFilter {
            ids: (!ids.is_empty()).then_some(ids),
            body_substrings: self.contains.into_iter().map(String::into_bytes).collect(),
            state: self.state,
            ..MessageFilter::new()
        };
        for Field(name, value) in &self.header {
            filter = filter.with_header_value(name, value).map_err(to_usage_failure)?;
        }
        filter.validate().map_err(to_usage_failure)?;
        Ok(filter)
    }
}

pub fn to_usage_failure(error: Error) -> Failure {
    Failure::usage(error.to_string())
}

/// Fails with a message that names each of `missing_ids` and ends with `note`, unless there are none.
pub fn check_all_found(
    queue: &str,
    filter: &MessageFilter,
    missing_ids: &[String],
    note: &str,
) -> Result<()> {
    if missing_ids.is_empty() {
        return Ok(());
    }
    let has_only_ids = MessageFilter { ids: None, ..filter.clone() }.is_empty();
    let qualifier = if has_only_ids { "" } else { " that matches the filter" };
    let quoted_ids: Vec<_> = missing_ids.iter().map(|id| format!("{id:?}")).collect();
    let message = format!("queue {queue:?} has no such message{qualifier}: {}{note}", quoted_ids.join(", "));
    Err(Failure { exit_status: ExitStatus::NotFound, message })
}
