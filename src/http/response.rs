//! HTTP responses, and the mapping from broker errors to status codes.

use std::borrow::Cow;
use std::io::{self, Write};

use serde_json::json;
use ureq_proto::http::{HeaderName, StatusCode, header};

use crate::broker::BrokerError;
use crate::json::Json;
use crate::model::Error;

pub(super) const JSON_CONTENT_TYPE: &str = "application/json";

pub(super) type HttpResult<T = Response> = Result<T, HttpError>;

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, Cow<'static, str>)>,
    pub body: Body,
}

pub(super) enum Body {
    Buffered(Vec<u8>),
    /// Generated as it is sent, so that a long list is never fully serialized in memory.
    Streamed(BodyGenerator),
}

pub(super) type BodyGenerator = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()>>;

impl Response {
    pub fn empty(status: StatusCode) -> Self {
        Self { status, headers: Vec::new(), body: Body::Buffered(Vec::new()) }
    }

    pub fn new(content_type: &'static str, body: Body) -> Self {
        Self { body, ..Self::empty(StatusCode::OK) }.with_header(header::CONTENT_TYPE, content_type)
    }

    pub fn json(json: &Json) -> Self {
        Self::new(JSON_CONTENT_TYPE, Body::Buffered(json.to_string().into()))
    }

    /// For messages, whose text can be six times as long as their bodies.
    pub fn stream_json(json: Json) -> Self {
        Self::new(
            JSON_CONTENT_TYPE,
            Body::Streamed(Box::new(move |output| Ok(serde_json::to_writer(output, &json)?))),
        )
    }

    /// The response to a mutation that returns no data.
    pub fn no_content() -> Self {
        Self::empty(StatusCode::NO_CONTENT)
    }

    /// The response to a request that created a resource.
    pub fn created() -> Self {
        Self::empty(StatusCode::CREATED)
    }

    /// The response to a `PUT`: 204 if its resource `existed`, and otherwise 201.
    pub fn for_put(existed: bool) -> Self {
        if existed { Self::no_content() } else { Self::created() }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn with_header(mut self, name: HeaderName, value: impl Into<Cow<'static, str>>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

/// An error response's status and reason.
#[derive(Debug)]
pub(super) struct HttpError {
    pub status: StatusCode,
    reason: String,
}

impl HttpError {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn not_found(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, reason)
    }

    pub fn to_json(&self) -> Json {
        let error = match self.status {
            StatusCode::NOT_FOUND => "Object Not Found".into(),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "not_authorized".into(),
            other => other.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_"),
        };
        json!({ "error": error, "reason": self.reason })
    }
}

impl From<BrokerError> for HttpError {
    fn from(error: BrokerError) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::LoginRefused(_) => StatusCode::UNAUTHORIZED,
            Error::AccessRefused(_) => StatusCode::FORBIDDEN,
            Error::Storage(_) | Error::Damaged(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Error::Closed(_) | Error::Timeout(_) | Error::Io(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error.to_string())
    }
}

impl From<HttpError> for Response {
    fn from(error: HttpError) -> Self {
        Self::json(&error.to_json()).with_status(error.status)
    }
}
