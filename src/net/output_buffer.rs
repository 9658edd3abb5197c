//! The bytes that wait for a socket: one contiguous buffer, with large payloads inserted by reference.

use std::io::IoSlice;

use bytes::Bytes;

#[derive(Default)]
pub(crate) struct OutputBuffer {
    /// The copied bytes. Encoders append to it, and must not remove earlier bytes.
    pub inline: Vec<u8>,
    shared: Vec<SharedSlice>,
    shared_bytes: usize,
}

struct SharedSlice {
    /// The number of inline bytes that precede it.
    inline_offset: usize,
    /// The number of inline and shared bytes that precede it.
    output_offset: usize,
    bytes: Bytes,
}

impl OutputBuffer {
    /// The size from which a payload is worth sharing. A smaller one is cheaper to copy.
    pub const MIN_SHARED_BYTES: usize = 16 * 1024;

    #[inline]
    pub fn len(&self) -> usize {
        self.inline.len() + self.shared_bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the payloads that it refers to.
    pub(super) fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    /// The capacity of its own allocations.
    pub(super) fn allocated_bytes(&self) -> usize {
        self.inline.capacity() + self.shared.capacity() * size_of::<SharedSlice>()
    }

    pub(super) fn iter_payloads(&self) -> impl Iterator<Item = &Bytes> {
        self.shared.iter().map(|slice| &slice.bytes)
    }

    /// Appends the contents of `following`.
    pub(super) fn append_buffer(&mut self, following: Self) {
        let mut copied_bytes = 0;
        for SharedSlice { inline_offset, bytes, .. } in following.shared {
            self.inline.extend_from_slice(&following.inline[copied_bytes..inline_offset]);
            copied_bytes = inline_offset;
            self.append_shared(bytes);
        }
        self.inline.extend_from_slice(&following.inline[copied_bytes..]);
    }

    /// Appends `bytes` without copying them.
    pub fn append_shared(&mut self, bytes: Bytes) {
        let output_offset = self.len();
        self.shared_bytes += bytes.len();
        self.shared.push(SharedSlice { inline_offset: self.inline.len(), output_offset, bytes });
    }

    /// Returns the output from `offset` on, in order, as non-empty slices.
    pub fn slices_from(&self, offset: usize) -> impl Iterator<Item = IoSlice<'_>> {
        let first = self.shared.partition_point(|slice| slice.output_end() <= offset);
        let (mut inline_start, mut skipped_bytes) = match self.shared[..first].last() {
            Some(previous) => (previous.inline_offset, offset - previous.output_end()),
            None => (0, offset),
        };
        let shared = self.shared[first..].iter().map(|slice| (slice.inline_offset, &slice.bytes[..]));
        shared
            .chain([(self.inline.len(), &[][..])])
            .flat_map(move |(inline_end, payload)| {
                [&self.inline[std::mem::replace(&mut inline_start, inline_end)..inline_end], payload]
            })
            .filter_map(move |slice| {
                let start = skipped_bytes.min(slice.len());
                skipped_bytes -= start;
                (start < slice.len()).then(|| IoSlice::new(&slice[start..]))
            })
    }
}

impl SharedSlice {
    fn output_end(&self) -> usize {
        self.output_offset + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_resumes_at_every_offset() {
        let mut output = OutputBuffer::default();
        output.append_shared(Bytes::from_static(b"ab"));
        output.inline.extend_from_slice(b"c");
        let mut following = OutputBuffer::default();
        following.inline.extend_from_slice(b"de");
        following.append_shared(Bytes::from_static(b"fg"));
        following.append_shared(Bytes::from_static(b"hij"));
        following.inline.extend_from_slice(b"kl");
        output.append_buffer(following);
        let expected = b"abcdefghijkl";
        assert_eq!(output.len(), expected.len());
        for offset in 0..=expected.len() {
            let actual: Vec<u8> = output.slices_from(offset).flat_map(|slice| slice.to_vec()).collect();
            assert_eq!(actual, expected[offset..]);
        }
    }
}
