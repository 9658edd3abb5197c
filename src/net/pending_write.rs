//! Output that has been removed from a writer's buffer to be sent: first from the spool file, then from memory.

use std::io;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::output_buffer::OutputBuffer;
use super::shared_payloads::{PayloadReferences, SharedPayloads};
use super::spool_file::{SpoolFile, SpooledBytes};
use super::stream::Stream;

#[derive(Default)]
pub(super) struct PendingWrite {
    /// Precedes `buffer`.
    spooled: Option<SpooledBytes>,
    /// Once set, it is charged for the payloads of `buffer` instead of the writer.
    references: Option<PayloadReferences>,
    buffer: OutputBuffer,
    /// The length of the prefix of `buffer` that has been sent.
    sent_bytes: usize,
    /// When it was left to the background thread.
    pub stalled_at: Option<Instant>,
}

impl PendingWrite {
    #[inline]
    pub fn new(buffer: OutputBuffer) -> Self {
        Self { buffer, ..Self::default() }
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.spooled.as_ref().map_or(0, SpooledBytes::len) + self.buffer.len() - self.sent_bytes
    }

    pub fn is_spooled(&self) -> bool {
        self.spooled.is_some()
    }

    /// The memory for which its writer is charged.
    pub fn charged_bytes(&self) -> usize {
        self.buffer.allocated_bytes() + if self.references.is_some() { 0 } else { self.buffer.shared_bytes() }
    }

    /// The memory that it keeps allocated, alone or with other writes.
    pub fn retained_bytes(&self) -> usize {
        self.buffer.allocated_bytes() + self.buffer.shared_bytes()
    }

    /// Sends until the socket would block. Returns whether everything has been sent.
    #[inline]
    pub fn send(&mut self, stream: &Stream) -> io::Result<bool> {
        if let Some(spooled) = &mut self.spooled
            && !send_spooled(spooled, stream)?
        {
            return Ok(false);
        }
        self.spooled = None;
        stream.send(&self.buffer, &mut self.sent_bytes)
    }

    /// Appends `following`, and has `payloads` charged for all payloads. Returns the size of those that no
    /// other write refers to.
    pub fn share_payloads(&mut self, following: OutputBuffer, payloads: &SharedPayloads) -> usize {
        self.buffer.append_buffer(following);
        let references = self.references.get_or_insert_with(|| payloads.create_references());
        references.add_payloads(&self.buffer);
        references.count_exclusive_bytes()
    }

    /// Moves the unsent bytes from memory to `spool_file`. After an error they are still in memory.
    pub fn spool(&mut self, spool_file: &Arc<SpoolFile>) -> io::Result<()> {
        let slices: Vec<_> = self.buffer.slices_from(self.sent_bytes).collect();
        self.spooled.get_or_insert_with(|| SpooledBytes::new(spool_file)).append(&slices)?;
        *self = Self { spooled: self.spooled.take(), stalled_at: self.stalled_at, ..Self::default() };
        Ok(())
    }

    /// Returns its allocation for reuse.
    #[inline]
    pub fn into_inline_buffer(mut self) -> Vec<u8> {
        mem::take(&mut self.buffer.inline)
    }
}

#[cold]
fn send_spooled(spooled: &mut SpooledBytes, stream: &Stream) -> io::Result<bool> {
    let mut block = OutputBuffer::default();
    while spooled.len() > 0 {
        block.inline.clear();
        spooled
            .read_front(&mut block.inline)
            .inspect_err(|error| log::warn!("cannot read spooled output: {error}"))?;
        let mut sent_bytes = 0;
        let is_complete = stream.send(&block, &mut sent_bytes)?;
        spooled.consume(sent_bytes);
        if !is_complete {
            return Ok(false);
        }
    }
    Ok(true)
}
