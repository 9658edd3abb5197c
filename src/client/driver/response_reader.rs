//! The receiving side of a socket: decodes responses from its frames.

use std::time::Instant;

use crate::model::{Error, Result};
use crate::net::SocketReader;
use crate::wire::{Response, frame};

/// After the handshake, only the length field limits a response.
const MAX_RESPONSE_BYTES: usize = u32::MAX as usize;

pub(super) struct ResponseReader {
    pub socket: SocketReader,
    is_socket_closed: bool,
}

impl ResponseReader {
    pub fn new(socket: SocketReader) -> Self {
        Self { socket, is_socket_closed: false }
    }

    /// Whether a read has failed with EOF or a reset, and not with a timeout.
    pub fn is_socket_closed(&self) -> bool {
        self.is_socket_closed
    }

    /// Blocks until input arrives, and returns the complete responses in it, which may be none. Returns
    /// `None` if `return_at` passes first.
    pub fn read_responses(&mut self, return_at: Option<Instant>) -> Result<Option<Vec<Response>>> {
        // `read_response` may have left complete frames in the buffer.
        let has_frame = frame::peek_payload(self.socket.bytes(), MAX_RESPONSE_BYTES)?.is_some();
        if !has_frame && self.fill_buffer(return_at)? == 0 {
            return Ok(None);
        }
        let mut responses = Vec::new();
        while let Some(response) = self.decode_buffered_response(MAX_RESPONSE_BYTES)? {
            responses.push(response);
        }
        Ok(Some(responses))
    }

    /// Blocks until a complete response of at most `max_bytes` has arrived.
    pub fn read_response(&mut self, max_bytes: usize) -> Result<Response> {
        loop {
            if let Some(response) = self.decode_buffered_response(max_bytes)? {
                return Ok(response);
            }
            self.fill_buffer(None)?;
        }
    }

    fn fill_buffer(&mut self, return_at: Option<Instant>) -> Result<usize> {
        self.socket
            .fill_until(return_at)
            .inspect_err(|error| self.is_socket_closed = matches!(error, Error::Closed(_)))
    }

    fn decode_buffered_response(&mut self, max_bytes: usize) -> Result<Option<Response>> {
        let Some(payload) = frame::peek_payload(self.socket.bytes(), max_bytes)? else { return Ok(None) };
        let response = frame::decode(payload)?;
        self.socket.consume(frame::HEADER_BYTES + payload.len());
        Ok(Some(response))
    }
}
