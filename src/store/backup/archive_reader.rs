//! Decodes and verifies a backup [archive](super::archive).

use std::io::{self, Read};

use byteorder::{BigEndian, ByteOrder};
use prost::Message;

use super::archive::{FORMAT_VERSION, MAGIC, RECORD_HEADER_BYTES};
use super::part::BackupPart;
use crate::model::Error;
use crate::store::checksum::{CHECKSUM_BYTES, verify_checksum};

#[derive(Debug, thiserror::Error)]
pub(in crate::store) enum ArchiveError {
    #[error("cannot read the backup: {0}")]
    Io(#[from] io::Error),
    #[error("the input is not the output of `hutchmq backup -`; if it is compressed, decompress it first")]
    NotAnArchive,
    #[error("the backup has format {version}, but this version of hutchmq reads format {FORMAT_VERSION}")]
    UnsupportedFormat { version: u32 },
    #[error("the backup is truncated after {offset} bytes")]
    Truncated { offset: u64 },
    #[error("the backup is corrupt: the record that ends at offset {offset} is invalid")]
    InvalidRecord { offset: u64 },
    #[error("the input continues after the backup's end at offset {offset}")]
    TrailingBytes { offset: u64 },
}

impl From<ArchiveError> for Error {
    fn from(error: ArchiveError) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub(in crate::store) struct ArchiveReader<R> {
    input: R,
    offset: u64,
    record_index: u32,
}

impl<R: Read> ArchiveReader<R> {
    /// Reads and checks the archive's header.
    pub fn open(input: R) -> Result<Self, ArchiveError> {
        let mut reader = Self { input, offset: 0, record_index: 0 };
        if reader.read_bytes(MAGIC.len() as u64)? != MAGIC {
            return Err(ArchiveError::NotAnArchive);
        }
        match BigEndian::read_u32(&reader.read_bytes(size_of::<u32>() as u64)?) {
            FORMAT_VERSION => Ok(reader),
            version => Err(ArchiveError::UnsupportedFormat { version }),
        }
    }

    /// Reads the next part. If it is the last one, the input must end after it.
    pub fn read_part(&mut self) -> Result<BackupPart, ArchiveError> {
        let header = self.read_bytes(RECORD_HEADER_BYTES as u64)?;
        let part_bytes = BigEndian::read_u64(self.verify_bytes(&header)?);
        let body = self.read_bytes(part_bytes.saturating_add(CHECKSUM_BYTES as u64))?;
        let offset = self.offset;
        let part = BackupPart::decode(self.verify_bytes(&body)?)
            .map_err(|_| ArchiveError::InvalidRecord { offset })?;
        self.record_index = self.record_index.wrapping_add(1);
        if part.is_last() && self.input.read(&mut [0])? > 0 {
            return Err(ArchiveError::TrailingBytes { offset });
        }
        Ok(part)
    }

    fn verify_bytes<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], ArchiveError> {
        verify_checksum(self.record_index, bytes).ok_or(ArchiveError::InvalidRecord { offset: self.offset })
    }

    /// Allocates only for the bytes that arrive, whatever `count` is.
    fn read_bytes(&mut self, count: u64) -> Result<Vec<u8>, ArchiveError> {
        let mut bytes = Vec::new();
        let read_count = self.input.by_ref().take(count).read_to_end(&mut bytes)? as u64;
        self.offset += read_count;
        if read_count < count { Err(ArchiveError::Truncated { offset: self.offset }) } else { Ok(bytes) }
    }
}
