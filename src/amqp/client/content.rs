//! Assembles a message from its method, header and body frames.

use crate::amqp::codec::{ContentHeader, ContentMethod, Frame, FrameKind};
use crate::model::{Error, Result};

/// RabbitMQ's upper bound for `max_message_size`.
const MAX_BODY_BYTES: u64 = 512 * 1024 * 1024;
/// A larger body buffer is released after its message.
const MAX_RETAINED_BYTES: usize = 4 * 1024 * 1024;

/// A complete message, borrowed from the client's buffers.
pub(crate) struct Content<'a> {
    /// Whether this is a `basic.return` instead of a delivery.
    pub(super) is_returned: bool,
    pub consumer_tag: &'a str,
    pub tag: u64,
    pub is_redelivered: bool,
    pub route: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Default)]
pub(super) struct ContentAssembler {
    /// The kind of the next frame, while a message is incomplete.
    expected_kind: Option<FrameKind>,
    method: Vec<u8>,
    properties: Vec<u8>,
    body_bytes: usize,
    partial_body: Vec<u8>,
}

impl ContentAssembler {
    /// Whether `frame` is part of a `basic.return`, a `basic.deliver` or a `basic.get-ok`.
    #[inline]
    pub fn is_content_frame(frame: Frame<'_>) -> bool {
        frame.kind != FrameKind::Method || matches!(frame.payload, [0, 60, 0, 50 | 60 | 71, ..])
    }

    /// Returns the message that `frame` completes. A body of one frame is not copied.
    #[inline]
    pub fn add_frame<'a>(&'a mut self, frame: Frame<'a>) -> Result<Option<Content<'a>>> {
        let expected_kind = self.expected_kind.unwrap_or(FrameKind::Method);
        if frame.kind != expected_kind {
            return Err(Error::Protocol(format!("expected a {expected_kind:?} frame, got {:?}", frame.kind)));
        }
        let body = match frame.kind {
            FrameKind::Method => {
                frame.payload.clone_into(&mut self.method);
                self.partial_body.clear();
                self.partial_body.shrink_to(MAX_RETAINED_BYTES);
                self.expected_kind = Some(FrameKind::Header);
                return Ok(None);
            }
            FrameKind::Header => {
                let ContentHeader { body_bytes, properties, .. } = ContentHeader::decode(frame.payload)?;
                if body_bytes > MAX_BODY_BYTES {
                    return Err(Error::OverLimit(format!(
                        "a message has {body_bytes} bytes, but the limit is {MAX_BODY_BYTES}"
                    )));
                }
                properties.clone_into(&mut self.properties);
                self.body_bytes = body_bytes as usize;
                self.expected_kind = Some(FrameKind::Body);
                &[]
            }
            _ if self.partial_body.is_empty() && frame.payload.len() >= self.body_bytes => frame.payload,
            _ => {
                self.partial_body.extend_from_slice(frame.payload);
                &self.partial_body
            }
        };
        if body.len() < self.body_bytes {
            return Ok(None);
        }
        if body.len() > self.body_bytes {
            return Err(Error::Protocol(format!("a body exceeds its declared {} bytes", self.body_bytes)));
        }
        self.expected_kind = None;
        let (is_returned, consumer_tag, tag, is_redelivered, route) =
            match ContentMethod::decode(&self.method)? {
                ContentMethod::Deliver { consumer_tag, tag, redelivered, route } => {
                    (false, consumer_tag, tag, redelivered, route)
                }
                ContentMethod::Return { route, .. } => (true, "", 0, false, route),
                ContentMethod::GetOk { tag, redelivered, route, .. } => (false, "", tag, redelivered, route),
                ContentMethod::Publish { .. } => {
                    return Err(Error::Protocol("the broker sent basic.publish".into()));
                }
            };
        let properties = &self.properties;
        Ok(Some(Content { is_returned, consumer_tag, tag, is_redelivered, route: route.0, properties, body }))
    }
}
