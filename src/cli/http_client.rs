//! Sends one HTTP request that has no body, on a connection of its own.

use std::io;
use std::time::{Duration, Instant};

use ureq_proto::client::state::RecvResponse;
use ureq_proto::client::{Call, RecvResponseResult, SendRequestResult};
use ureq_proto::http::{Response, header, request};

use crate::client::{HostAddress, deadline_after};
use crate::model::{Error, Result};
use crate::net::{ClientSocket, ClientTls};

const MAX_RESPONSE_BYTES: usize = 1024 * 1024 * 1024;
const BLOCK_BYTES: usize = 64 * 1024;

/// Returns the response, whatever its status. Fails if the server sends nothing for `timeout`.
pub fn send_request(
    address: &HostAddress,
    tls: Option<&ClientTls>,
    request: request::Builder,
    timeout: Duration,
) -> Result<Response<Vec<u8>>> {
    let (encoded, call) = encode_request(request.header(header::HOST, address.to_string()))?;
    let mut socket = ClientSocket::connect(&address.host, address.port, tls, deadline_after(timeout))?;
    socket.output_mut().extend_from_slice(&encoded);
    decode_response(call, &read_until_closed(&mut socket, timeout)?, address)
}

fn encode_request(request: request::Builder) -> Result<(Vec<u8>, Call<RecvResponse>)> {
    let request = request
        .header(header::CONNECTION, "close")
        .body(())
        .map_err(|error| Error::Invalid(format!("the URL is invalid: {error}")))?;
    let mut call = Call::new(request).map_err(convert_http_error)?.proceed();
    let mut encoded = vec![0; BLOCK_BYTES];
    let length = call.write(&mut encoded).map_err(convert_http_error)?;
    encoded.truncate(length);
    match call.proceed().map_err(convert_http_error)? {
        Some(SendRequestResult::RecvResponse(call)) => Ok((encoded, call)),
        _ => Err(Error::OverLimit(format!("the request exceeds {BLOCK_BYTES} bytes"))),
    }
}

/// Writes the socket's output, and returns all that the server sends before it closes the connection.
fn read_until_closed(socket: &mut ClientSocket, timeout: Duration) -> Result<Vec<u8>> {
    let convert_error = |error: io::Error| Error::Io(error.to_string());
    let mut deadline = deadline_after(timeout);
    let mut response = Vec::new();
    let mut block = vec![0; BLOCK_BYTES];
    while response.len() <= MAX_RESPONSE_BYTES {
        socket.write_available().map_err(convert_error)?;
        match socket.read(&mut block, deadline).map_err(convert_error)? {
            Some(0) => return Ok(response),
            Some(length) => {
                response.extend_from_slice(&block[..length]);
                deadline = deadline_after(timeout);
            }
            None if Instant::now() >= deadline => {
                return Err(Error::Timeout("waiting for the response".into()));
            }
            None => {}
        }
    }
    Err(Error::OverLimit(format!("the response exceeds {MAX_RESPONSE_BYTES} bytes")))
}

fn decode_response(
    mut call: Call<RecvResponse>,
    response: &[u8],
    address: &HostAddress,
) -> Result<Response<Vec<u8>>> {
    let Ok((head_bytes, Some(head))) = call.try_response(response, false) else {
        let port = address.port;
        return Err(Error::Protocol(format!("the response is not HTTP; {port} is not the management port")));
    };
    let Some(RecvResponseResult::RecvBody(mut call)) = call.proceed() else {
        return Ok(head.map(|()| Vec::new()));
    };
    let mut body = vec![0; response.len()];
    let (_, body_bytes) = call.read(&response[head_bytes..], &mut body).map_err(convert_http_error)?;
    if !call.can_proceed() {
        return Err(Error::Protocol(format!("the response is truncated after {body_bytes} bytes")));
    }
    body.truncate(body_bytes);
    Ok(head.map(|()| body))
}

fn convert_http_error(error: ureq_proto::Error) -> Error {
    Error::Protocol(error.to_string())
}
