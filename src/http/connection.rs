//! HTTP/1.1 on one connection. Requests are read and handled sequentially on the connection's thread.
//!
//! A body is read only when a handler requests it, so an unauthenticated peer can make the broker
//! buffer only a request head. If the body is not read, the connection closes after the response.

use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ureq_proto::http::{self, Method, StatusCode, Version, header};
use ureq_proto::server::state::{ProvideResponse, RecvBody, SendBody};
use ureq_proto::server::{RecvRequestResult, Reply, SendResponseResult};

use super::body::{BodyCollector, reserve_memory};
use super::response::{Body, HttpError, HttpResult, JSON_CONTENT_TYPE, Response};
use crate::memory::{Account, MemoryCategory, Reservation};
use crate::model::Error;
use crate::net::{SocketConnection, SocketReader, SocketWriter};
use crate::threads::contain_panic;

/// The size limit of the request line and headers, and of a chunk header or trailer.
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// The timeout from a request's first byte to the end of its head, and between reads of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The minimum average transfer rate of a request body.
const MIN_BODY_BYTES_PER_SECOND: f64 = 16.0 * 1024.0;
/// The timeout for the peer to read more of a response, and for output memory.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The keep-alive timeout between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 32 * 1024;
/// The memory that is reserved for a report, whose size is unknown until it has been collected.
const REPORT_BYTES: usize = 4 * 1024 * 1024;

/// Sent with every response. The CSP restricts the console to its own files and this API.
const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
];

/// Whether the connection stays open after a response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Persistence {
    KeepAlive,
    Close,
}

/// Sends the given request head and the rest of the connection's input to another node, and relays its response.
pub(crate) type Forwarder<'a> = Box<dyn FnOnce(&[u8], SocketConnection) + 'a>;

/// A handler's decision about a request.
pub(super) enum Action<'a> {
    Respond(Response),
    /// The body must be unread. The connection closes after the response.
    Forward(Forwarder<'a>),
}

/// Handles requests until EOF, a timeout, a protocol error or a panic outside a critical section. With
/// [`Persistence::Close`] it handles only one.
pub(super) fn serve_requests<'a>(
    connection: SocketConnection,
    persistence: Persistence,
    handler: impl FnMut(&mut Request<'_>) -> Action<'a>,
) {
    let peer = connection.peer_address;
    if let Err(error) =
        contain_panic("an HTTP request", || run_request_loop(connection, persistence, handler))
    {
        log::warn!("HTTP connection from {peer} ended: {error}");
    }
}

fn run_request_loop<'a>(
    mut connection: SocketConnection,
    persistence: Persistence,
    mut handler: impl FnMut(&mut Request<'_>) -> Action<'a>,
) {
    let peer = connection.peer_address;
    let SocketConnection { reader, writer, .. } = &mut connection;
    let mut raw_head = Vec::new();
    // The listener's deadline covers the first request.
    let mut has_input = reader.read_at_least(1).is_ok();
    while has_input {
        let (head, stage) = match read_head(reader, &mut raw_head) {
            Ok(request) => request,
            Err(error) => {
                writer.append(|buffer| buffer.extend(encode_error_response(error)));
                return;
            }
        };
        let mut request = Request {
            peer,
            head,
            stage: Some(stage),
            body_reservation: reader.memory_budget().create_reservation(MemoryCategory::HttpBodies),
            response_reservation: reader.memory_budget().create_reservation(MemoryCategory::HttpResponses),
            reader,
            writer,
        };
        let response = match handler(&mut request) {
            Action::Respond(response) => response,
            Action::Forward(forward) => {
                drop(request);
                return forward(&raw_head, connection);
            }
        };
        log::debug!(
            "{peer}: {} {:?}: {}",
            request.head.method(),
            redact_path(request.path()),
            response.status
        );
        // `send_response` releases the request's memory, so nothing else waits while the peer reads.
        let result = request.send_response(response, persistence).and_then(|persistence| {
            writer.wait_for_capacity(WRITE_TIMEOUT).then_some(persistence).ok_or_else(write_timeout_error)
        });
        match result {
            Ok(Persistence::KeepAlive) => {}
            Ok(Persistence::Close) => return,
            Err(error) => {
                log::debug!("{peer}: the response was truncated: {error:?}");
                writer.abort();
                return;
            }
        }
        reader.set_deadline(Some(Instant::now() + IDLE_TIMEOUT));
        has_input = reader.read_at_least(1).is_ok();
        reader.set_deadline(Some(Instant::now() + READ_TIMEOUT));
    }
}

/// Encodes a complete error response for a connection that has no valid request.
pub(super) fn encode_error_response(error: HttpError) -> Vec<u8> {
    let status = error.status;
    let body = error.to_json().to_string();
    let length = body.len();
    format!("HTTP/1.1 {status}\r\ncontent-type: {JSON_CONTENT_TYPE}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}")
        .into()
}

/// A request whose head has been read.
pub(super) struct Request<'c> {
    pub peer: SocketAddr,
    head: http::Request<()>,
    /// `None` only while `100 Continue` is being sent, or after that has failed.
    stage: Option<RecvRequestResult>,
    /// Reserved before `response_reservation`.
    pub body_reservation: Reservation,
    pub response_reservation: Reservation,
    reader: &'c mut SocketReader,
    writer: &'c SocketWriter,
}

impl Request<'_> {
    /// Returns `GET` for `HEAD`, whose response body is omitted when the response is written.
    pub fn method(&self) -> &str {
        if self.head.method() == Method::HEAD { "GET" } else { self.head.method().as_str() }
    }

    /// Returns the path without percent-decoding it.
    pub fn path(&self) -> &str {
        self.head.uri().path()
    }

    /// Returns a query parameter. An empty value is treated as missing.
    pub fn get_query_param(&self, name: &str) -> Option<String> {
        self.iter_query_values(name).next()
    }

    /// Returns each non-empty value of a parameter that may repeat.
    pub fn iter_query_values(&self, name: &str) -> impl Iterator<Item = String> {
        let parameters = form_urlencoded::parse(self.head.uri().query().unwrap_or_default().as_bytes());
        parameters.filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into())
    }

    pub fn parse_query_bool(&self, name: &str) -> HttpResult<bool> {
        // Python clients send `True`.
        match self.get_query_param(name) {
            Some(text) => (text.to_ascii_lowercase().parse())
                .map_err(|_| HttpError::bad_request(format!("{name} must be true or false, not {text:?}"))),
            None => Ok(false),
        }
    }

    /// Returns the empty string for a header value that is not UTF-8.
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.head.headers().get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
    }

    /// Blocks until there is memory to collect a list or another report.
    pub fn reserve_report_memory(&mut self) -> HttpResult<()> {
        reserve_memory(&mut self.response_reservation, REPORT_BYTES)
    }

    /// Reads the entire body, and reserves the memory to handle it. Fails if it exceeds `limit_bytes`.
    pub fn read_body(&mut self, limit_bytes: usize) -> HttpResult<Vec<u8>> {
        let content_length = self.get_header("content-length").and_then(|length| length.parse::<u64>().ok());
        if content_length.is_some_and(|bytes| bytes > limit_bytes as u64) {
            return Err(body_too_large_error(limit_bytes));
        }
        self.stage = match self.stage.take() {
            Some(RecvRequestResult::Send100(reply)) => {
                let mut line = [0; 32];
                let (length, reply) = reply.accept(&mut line)?;
                self.writer.append(|buffer| buffer.extend_from_slice(&line[..length]));
                self.writer.flush();
                Some(RecvRequestResult::RecvBody(reply))
            }
            other => other,
        };
        let Some(RecvRequestResult::RecvBody(reply)) = &mut self.stage else { return Ok(Vec::new()) };
        let spool_file = self.reader.spool_file().expect("a listener's connections have a spool file");
        let max_length = content_length.map_or(limit_bytes, |length| length as usize);
        let mut body = BodyCollector::new(spool_file, &mut self.body_reservation, max_length);
        read_body_chunks(self.reader, reply, limit_bytes, &mut body)?;
        body.load()
    }

    fn send_response(self, response: Response, persistence: Persistence) -> HttpResult<Persistence> {
        // An unread request body would be parsed as the next request, so it closes the connection.
        let (reply, persistence) = match self.stage {
            Some(RecvRequestResult::ProvideResponse(reply)) => (reply, persistence),
            Some(RecvRequestResult::Send100(reply)) => (reply.reject(), Persistence::Close),
            Some(RecvRequestResult::RecvBody(reply)) if reply.is_ended() => (reply.proceed()?, persistence),
            Some(RecvRequestResult::RecvBody(reply)) => (reply.abandon(), Persistence::Close),
            None => return Ok(Persistence::Close),
        };
        let output_memory = self.reader.memory_budget().account(MemoryCategory::Output);
        write_response(ResponseOutput { writer: self.writer, output_memory }, reply, response, persistence)
    }
}

/// Replaces `raw_head` with the bytes of the head.
fn read_head(
    reader: &mut SocketReader,
    raw_head: &mut Vec<u8>,
) -> HttpResult<(http::Request<()>, RecvRequestResult)> {
    let mut reply = Reply::new()?;
    loop {
        let bytes = reader.bytes();
        if let (consumed_bytes, Some(head)) = reply.try_request(&bytes[..bytes.len().min(MAX_HEAD_BYTES)])? {
            bytes[..consumed_bytes].clone_into(raw_head);
            reader.consume(consumed_bytes);
            let host_count = head.headers().get_all(header::HOST).iter().count();
            if host_count > 1 || (host_count == 0 && head.version() == Version::HTTP_11) {
                return Err(HttpError::bad_request("a request must have exactly one Host header"));
            }
            return Ok((head, reply.proceed().expect("a request has been read")));
        }
        if bytes.len() >= MAX_HEAD_BYTES {
            let reason = format!("the request line and headers exceed the limit of {MAX_HEAD_BYTES} bytes");
            return Err(HttpError::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, reason));
        }
        fill_buffer(reader)?;
    }
}

fn read_body_chunks(
    reader: &mut SocketReader,
    reply: &mut Reply<RecvBody>,
    limit_bytes: usize,
    body: &mut BodyCollector<'_>,
) -> HttpResult<()> {
    let mut fragment = vec![0; BUFFER_BYTES];
    let start_time = Instant::now();
    while !reply.is_ended() {
        let (consumed_bytes, length) = reply.read(reader.bytes(), &mut fragment)?;
        reader.consume(consumed_bytes);
        if body.len() + length > limit_bytes {
            return Err(body_too_large_error(limit_bytes));
        }
        body.append(&fragment[..length])?;
        if consumed_bytes > 0 || reply.is_ended() {
            continue;
        }
        if reader.bytes().len() >= MAX_HEAD_BYTES {
            return Err(HttpError::bad_request(format!(
                "a chunk header or trailer exceeds the limit of {MAX_HEAD_BYTES} bytes"
            )));
        }
        let transfer_allowance = Duration::from_secs_f64(body.len() as f64 / MIN_BODY_BYTES_PER_SECOND);
        reader.set_deadline(Some((start_time + transfer_allowance).min(Instant::now()) + READ_TIMEOUT));
        fill_buffer(reader)?;
    }
    Ok(())
}

fn fill_buffer(reader: &mut SocketReader) -> HttpResult<()> {
    reader.fill().map_err(|error| match error {
        Error::Timeout(_) => {
            HttpError::new(StatusCode::REQUEST_TIMEOUT, "read timeout: the request was sent too slowly")
        }
        _ => HttpError::bad_request("unexpected EOF in the request"),
    })
}

fn body_too_large_error(limit_bytes: usize) -> HttpError {
    HttpError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body exceeds the limit of {limit_bytes} bytes"),
    )
}

fn write_response(
    output: ResponseOutput<'_>,
    reply: Reply<ProvideResponse>,
    response: Response,
    persistence: Persistence,
) -> HttpResult<Persistence> {
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut reply = reply.provide(build_response_head(&response, persistence))?;
    while !reply.is_finished() {
        let length = reply.write(&mut buffer)?;
        output.write_bytes(&buffer[..length])?;
    }
    let reply = match reply.proceed() {
        SendResponseResult::Cleanup(reply) => reply,
        SendResponseResult::SendBody(mut reply) => {
            let mut body_writer = BodyWriter { output, reply: &mut reply, buffer: &mut buffer };
            let result = match response.body {
                Body::Buffered(bytes) => body_writer.write_all(&bytes),
                Body::Streamed(generate) => {
                    // Coalesces small fragments to reduce the overhead of chunk headers.
                    let mut chunks = BufWriter::with_capacity(BUFFER_BYTES / 2, body_writer);
                    generate(&mut chunks).and_then(|()| chunks.flush())
                }
            };
            result.map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
            let (_, length) = reply.write(&[], &mut buffer)?;
            output.write_bytes(&buffer[..length])?;
            reply.proceed()
        }
    };
    output.writer.flush();
    Ok(if reply.must_close_connection() { Persistence::Close } else { persistence })
}

fn build_response_head(response: &Response, persistence: Persistence) -> http::Response<()> {
    let mut head = http::Response::builder().status(response.status);
    for (name, value) in SECURITY_HEADERS {
        head = head.header(name, value);
    }
    for (name, value) in &response.headers {
        head = head.header(name, value.as_ref());
    }
    // Only static files have an ETag and may be cached. Other responses are per user and volatile.
    let has_etag = response.headers.iter().any(|(name, _)| name == header::ETAG);
    head = head.header(header::CACHE_CONTROL, if has_etag { "no-cache" } else { "no-store" });
    if let Body::Buffered(bytes) = &response.body
        && !matches!(response.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    {
        head = head.header(header::CONTENT_LENGTH, bytes.len());
    }
    if persistence == Persistence::Close {
        head = head.header(header::CONNECTION, "close");
    }
    head.body(()).expect("header values are constants or percent-encoded")
}

#[derive(Clone, Copy)]
struct ResponseOutput<'a> {
    writer: &'a SocketWriter,
    output_memory: &'a Account,
}

impl ResponseOutput<'_> {
    /// Waits for output memory, but not for the peer: what that does not read in time is spooled.
    fn write_bytes(self, bytes: &[u8]) -> HttpResult<()> {
        self.writer.append(|buffer| buffer.extend_from_slice(bytes));
        if self.writer.has_capacity() {
            return Ok(());
        }
        self.writer.flush();
        if self.writer.is_open() && self.output_memory.wait_for_capacity(Instant::now() + WRITE_TIMEOUT) {
            return Ok(());
        }
        Err(write_timeout_error())
    }
}

/// Frames the bytes of a response body.
struct BodyWriter<'a> {
    output: ResponseOutput<'a>,
    reply: &'a mut Reply<SendBody>,
    buffer: &'a mut [u8],
}

impl Write for BodyWriter<'_> {
    fn write(&mut self, fragment: &[u8]) -> io::Result<usize> {
        // An empty fragment would end the body.
        if fragment.is_empty() {
            return Ok(0);
        }
        let (consumed_bytes, length) = self.reply.write(fragment, self.buffer).map_err(io::Error::other)?;
        self.output.write_bytes(&self.buffer[..length]).map_err(|_| io::ErrorKind::TimedOut)?;
        Ok(consumed_bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_timeout_error() -> HttpError {
    let reason = format!("the connection closed, or writing the response timed out after {WRITE_TIMEOUT:?}");
    HttpError::new(StatusCode::REQUEST_TIMEOUT, reason)
}

impl From<ureq_proto::Error> for HttpError {
    fn from(error: ureq_proto::Error) -> Self {
        let status = match error {
            ureq_proto::Error::HttpParseTooManyHeaders => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, format!("not valid HTTP/1.1: {error}"))
    }
}

/// Omits the password that one of RabbitMQ's paths contains.
fn redact_path(path: &str) -> &str {
    const PASSWORD_PREFIX: &str = "/api/auth/hash_password/";
    if path.starts_with(PASSWORD_PREFIX) { PASSWORD_PREFIX } else { path }
}
