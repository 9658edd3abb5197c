//! A stream's offsets and named consumers.

use serde_json::{Value as Json, json};

use crate::model::StreamInfo;

pub(crate) fn stream_to_json(stream: &StreamInfo) -> Json {
    let consumers = stream.named_consumers.iter().map(
        |consumer| json!({ "name": consumer.name, "next_offset": consumer.next_offset, "lag": consumer.lag }),
    );
    json!({
        "first_offset": stream.first_offset,
        "next_offset": stream.next_offset,
        "segments": stream.segments,
        "named_consumers": consumers.collect::<Json>(),
    })
}
