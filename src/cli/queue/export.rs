//! `hutchmq queue export`: writes a queue's messages as JSON Lines.

use std::path::Path;

use serde_json::json;

use super::peek::{count_messages, visit_pages};
use crate::cli::failure::{Failure, Result};
use crate::cli::options::Options;
use crate::cli::output::{self, format_count};
use crate::cli::{files, record};
use crate::{PeekSpec, QueueType};

pub fn export_messages(options: &Options, queue: &str, path: &Path) -> Result<()> {
    let channel = options.open_channel()?;
    let info = channel.queue(queue)?;
    let progress = output::create_progress_bar(count_messages(&info, None));
    let queue_type = QueueType::from_arguments(&info.spec.arguments);
    let mut exported_count = 0;
    files::write_atomically(path, |writer| {
        visit_pages(&channel, queue, PeekSpec::default(), u64::MAX, &progress, |page| {
            for message in page {
                let mut record = record::encode_peeked(message);
                if queue_type != QueueType::Classic {
                    // A quorum queue or a stream persists a message regardless of its delivery_mode.
                    record["queue_type"] = queue_type.name().into();
                }
                writeln!(writer, "{}", output::format_json_line(&record)).map_err(Failure::output)?;
            }
            exported_count += page.len() as u64;
            Ok(())
        })
    })?;
    drop(progress);
    if path == Path::new("-") {
        return Ok(());
    }
    options.print_result(
        format!("exported {}", format_count(exported_count, "message")),
        json!({ "exported": exported_count }),
    )
}
