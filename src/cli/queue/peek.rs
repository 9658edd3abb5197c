//! `hutchmq queue peek`: pages through a queue without consuming.

use std::collections::HashSet;

use indicatif::ProgressBar;
use serde_json::json;

use super::filter::{FilterFlags, check_all_found};
use crate::cli::failure::Result;
use crate::cli::options::Options;
use crate::cli::output::{self, Column};
use crate::cli::record;
use crate::json::{Json, state_to_json};
use crate::{Channel, MessageState, PeekSpec, Peeked, QueueInfo, Value, model::argument};

#[derive(clap::Args)]
pub struct Peek {
    name: String,
    /// The maximum number of messages to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// The position to start at, as printed after the previous page. In a stream, it is an offset
    #[arg(long, visible_alias = "offset", value_name = "POSITION", default_value_t = 0)]
    from: u64,
    #[command(flatten)]
    filter: FilterFlags,
}

const COLUMNS: &[Column] = &[
    ("HANDLE", "handle"),
    ("STATE", "state"),
    ("RETURNS", "returns"),
    ("DUE", "due_at"),
    ("DIED", "died"),
    ("ERROR", "error"),
    ("ID", "id"),
    ("KEY", "key"),
    ("SIZE", "size_bytes"),
    ("BODY", "body"),
];

const STREAM_COLUMNS: &[Column] = &[
    ("OFFSET", "offset"),
    ("APPENDED", "enqueued_at"),
    ("ID", "id"),
    ("KEY", "key"),
    ("SIZE", "size_bytes"),
    ("BODY", "body"),
];

impl Peek {
    pub fn run(self, options: &Options) -> Result<()> {
        let filter = self.filter.into_filter(Vec::new())?;
        let mut spec = PeekSpec::default().start_at(self.from).filter(filter.clone());
        spec.state = spec.filter.state.take();
        let is_search = !spec.filter.is_empty();
        let channel = options.open_channel()?;
        let progress = if is_search {
            output::create_progress_bar(count_messages(&channel.queue(&self.name)?, spec.state))
                .with_message("searching")
        } else {
            ProgressBar::hidden()
        };
        let mut missing_ids: HashSet<_> = filter.ids.iter().flatten().map(String::as_bytes).collect();
        let mut match_count = 0;
        let mut rows = Vec::new();
        let next = visit_pages(&channel, &self.name, spec, self.count, &progress, |page| {
            match_count += page.len();
            for peeked in page {
                missing_ids.remove(peeked.handle.as_bytes());
                if let Some(id) = &peeked.message.properties.message_id {
                    missing_ids.remove(id.as_bytes());
                }
                if options.json {
                    let line = output::format_json_line(&record::encode_peeked(peeked));
                    progress.suspend(|| output::print(line))?;
                } else {
                    rows.push(summarize_message(peeked));
                }
            }
            Ok(())
        })?;
        let scanned_count = progress.position();
        drop(progress);
        let has_no_match = is_search && match_count == 0;
        if !options.json && !has_no_match {
            let has_errors = rows.iter().any(|row| !row["error"].is_null());
            let is_stream = channel.queue(&self.name).is_ok_and(|queue| queue.stream.is_some());
            let columns = if is_stream { STREAM_COLUMNS } else { COLUMNS };
            let columns = columns.iter().copied().filter(|(_, key)| has_errors || *key != "error");
            options.print_list(&columns.collect::<Vec<_>>(), rows)?;
        }
        if let Some(next) = next {
            output::print_diagnostic(format!("there may be more messages: continue with --from {next}"));
        } else if self.from == 0 {
            // Only a search of the entire queue shows that an id is missing.
            let ids = filter.ids.iter().flatten().filter(|id| missing_ids.contains(id.as_bytes()));
            check_all_found(&self.name, &filter, &ids.cloned().collect::<Vec<_>>(), "")?;
        }
        if has_no_match {
            output::print_diagnostic(format!(
                "no match in {}",
                output::format_count(scanned_count, "message")
            ));
        }
        Ok(())
    }
}

/// Returns the number of messages in `state`, or in every state.
pub fn count_messages(queue: &QueueInfo, state: Option<MessageState>) -> u64 {
    match state {
        // A stream's unacked messages are also ready.
        None if queue.stream.is_some() => queue.ready,
        Some(MessageState::Ready) => queue.ready,
        Some(MessageState::Delayed) => queue.delayed,
        Some(MessageState::Unacked) => queue.unacked,
        Some(MessageState::Held) => queue.held,
        None => queue.ready + queue.delayed + queue.unacked + queue.held,
    }
}

/// Passes up to `count` messages to `visit`, one page at a time, and returns the position of the next page.
/// Advances `progress` by each message that is scanned.
pub fn visit_pages(
    channel: &Channel,
    queue: &str,
    mut spec: PeekSpec,
    mut count: u64,
    progress: &ProgressBar,
    mut visit: impl FnMut(&[Peeked]) -> Result<()>,
) -> Result<Option<u64>> {
    loop {
        let previous_count = progress.position();
        let page =
            channel.peek_with_progress(queue, spec.clone().limit(count.min(1000) as u32), |scanned| {
                progress.set_position(previous_count.saturating_add(scanned));
            })?;
        visit(&page.messages)?;
        count = count.saturating_sub(page.messages.len() as u64);
        match page.next {
            Some(next) if count > 0 => spec.from = next,
            next => return Ok(next),
        }
    }
}

fn summarize_message(peeked: &Peeked) -> Json {
    let message = &peeked.message;
    let offset = message.properties.headers.as_ref().and_then(|headers| headers.get(argument::STREAM_OFFSET));
    json!({
        "handle": peeked.handle,
        // A string has no thousands separators, so it can be passed to `--offset`.
        "offset": offset.and_then(Value::as_i64).map(|offset| offset.to_string()),
        "enqueued_at": output::format_timestamp(peeked.enqueued_at),
        "state": state_to_json(peeked.state),
        "returns": peeked.delivery_count,
        "due_at": peeked.due_at.map(output::format_timestamp),
        "died": peeked.hold_reason.clone().or_else(|| format_dead_letter_reason(peeked)),
        "error": format_last_error(peeked),
        "id": message.properties.message_id.as_ref().map(output::escape),
        "key": output::escape(&peeked.routing_key),
        "size_bytes": message.body.len(),
        "body": output::format_preview(&message.body),
    })
}

/// Formats the last line of `x-last-error`, where a command's output usually has its reason.
fn format_last_error(peeked: &Peeked) -> Option<String> {
    let text = peeked.message.properties.headers.as_ref()?.get(argument::LAST_ERROR)?.as_str()?;
    Some(output::format_preview(text.trim_end().lines().next_back().unwrap_or_default().as_bytes()))
}

/// Formats the most recent `x-death` entry, as in `rejected in jobs`.
fn format_dead_letter_reason(peeked: &Peeked) -> Option<String> {
    let Value::Array(deaths) = peeked.message.properties.headers.as_ref()?.get(argument::DEATH)? else {
        return None;
    };
    let Value::Table(death) = deaths.first()? else { return None };
    Some(format!("{} in {}", death.get("reason")?.as_str()?, death.get("queue")?.as_str()?))
}
