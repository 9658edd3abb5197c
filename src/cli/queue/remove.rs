//! `hutchmq queue delete-message` and `redrive`.

use serde_json::json;

use super::filter::{FilterFlags, check_all_found, to_usage_failure};
use crate::cli::LONG_CALL_TIMEOUT;
use crate::cli::failure::{Failure, Result};
use crate::cli::options::Options;
use crate::cli::output::{self, format_count, format_number};
use crate::json::Json;
use crate::{Channel, MessageFilter, Removal, Selection};

const UNACKED_NOTE: &str = "; unacked messages are not searched";

pub fn delete_messages(options: &Options, queue: &str, ids: Vec<String>, flags: FilterFlags) -> Result<()> {
    let filter = flags.into_filter(ids)?;
    if filter.is_empty() {
        return Err(Failure::usage(
            "give an id, --header, --contains or --state; `hutchmq queue purge` deletes every message",
        ));
    }
    filter.validate_for_removal().map_err(to_usage_failure)?;
    let removal = call_with_spinner(options, |channel| channel.delete_matching(queue, filter.clone()))?;
    let text = format!("deleted {}", format_count(removal.removed, "message"));
    print_removal(options, &removal, text, json!({ "deleted": removal.removed }))?;
    check_all_found(queue, &filter, &removal.missing_ids, UNACKED_NOTE)
}

pub fn redrive_messages(options: &Options, queue: &str, ids: Vec<String>, flags: FilterFlags) -> Result<()> {
    let filter = flags.into_filter(ids)?;
    let removal = request_redrive(options, queue, &filter)?;
    let text = format!("moved {} back", format_count(removal.removed, "message"));
    print_removal(options, &removal, text, json!({ "moved": removal.removed, "skipped": removal.skipped }))?;
    let all_found = check_all_found(queue, &filter, &removal.missing_ids, UNACKED_NOTE);
    if removal.skipped == 0 {
        return all_found;
    }
    if let Err(failure) = all_found {
        output::print_diagnostic(failure.message);
    }
    let reason = "they are not dead letters, or their original queue is missing or full";
    Err(Failure::new(format!("{} stayed in {queue:?}: {reason}", format_number(removal.skipped))))
}

/// Redrives every dead letter if `filter` is empty.
fn request_redrive(options: &Options, queue: &str, filter: &MessageFilter) -> Result<Removal> {
    if filter.is_empty() {
        let redriven = call_with_spinner(options, |channel| channel.redrive(queue, Selection::All))?;
        return Ok(Removal { removed: redriven.moved, skipped: redriven.skipped, missing_ids: Vec::new() });
    }
    filter.validate_for_removal().map_err(to_usage_failure)?;
    call_with_spinner(options, |channel| channel.redrive_matching(queue, filter.clone()))
}

/// Makes a call that may read an entire queue.
fn call_with_spinner<T>(options: &Options, call: impl FnOnce(&Channel) -> crate::Result<T>) -> Result<T> {
    let channel = options.open_channel()?.with_timeout(LONG_CALL_TIMEOUT);
    let _spinner = output::create_spinner("searching the queue");
    Ok(call(&channel)?)
}

fn print_removal(options: &Options, removal: &Removal, text: String, mut json: Json) -> Result<()> {
    if !removal.missing_ids.is_empty() {
        if removal.removed + removal.skipped == 0 && !options.json {
            return Ok(());
        }
        json["missing_ids"] = json!(removal.missing_ids);
    }
    options.print_result(text, json)
}
