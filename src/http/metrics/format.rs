//! The exposition formats, and the choice between them.

use std::{fmt, io};

use prometheus_client::encoding::{prometheus_text, text};
use prometheus_client::registry::Registry;
use ureq_proto::http::header;

use crate::http::response::{Body, Response};

const OPEN_METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy)]
pub(super) enum Format {
    Text,
    OpenMetrics,
}

impl Format {
    /// Selects OpenMetrics if the `accept` header names it, with a quality that is not below that of the text format.
    pub fn negotiate(accept: Option<&str>) -> Self {
        let get_quality = |media_type| find_quality(accept.unwrap_or_default(), media_type);
        let text_quality = ["text/plain", "text/*", "*/*"].into_iter().find_map(get_quality).unwrap_or(0.0);
        match get_quality("application/openmetrics-text") {
            Some(quality) if quality > 0.0 && quality >= text_quality => Self::OpenMetrics,
            _ => Self::Text,
        }
    }

    /// The page is encoded as it is sent, since it may have millions of series.
    pub fn create_response(self, registry: Registry) -> Response {
        let write_body = move |output: &mut dyn io::Write| {
            let mut output = TextOutput { output, error: None };
            let result = match self {
                Self::Text => prometheus_text::encode(&mut output, &registry),
                Self::OpenMetrics => text::encode(&mut output, &registry),
            };
            result.map_err(|error| output.error.unwrap_or_else(|| io::Error::other(error)))
        };
        let content_type = match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => OPEN_METRICS_CONTENT_TYPE,
        };
        Response::new(content_type, Body::Streamed(Box::new(write_body))).with_header(header::VARY, "accept")
    }
}

/// Returns the highest quality with which `accept` lists `media_type`.
fn find_quality(accept: &str, media_type: &str) -> Option<f32> {
    let parse_range = |range: &str| {
        let mut parts = range.split(';').map(str::trim);
        parts.next().filter(|name| name.eq_ignore_ascii_case(media_type))?;
        let quality = parts.find_map(|parameter| parameter.strip_prefix(['q', 'Q'])?.strip_prefix('='));
        quality.map_or(Some(1.0), |quality| quality.parse().ok())
    };
    accept.split(',').filter_map(parse_range).reduce(f32::max)
}

/// Keeps the I/O error, which `fmt::Error` cannot carry.
struct TextOutput<'a> {
    output: &'a mut dyn io::Write,
    error: Option<io::Error>,
}

impl fmt::Write for TextOutput<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.output.write_all(text.as_bytes()).map_err(|error| {
            self.error = Some(error);
            fmt::Error
        })
    }
}
