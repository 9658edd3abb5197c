//! Salted CRC-32 checksums. The salt makes zeros, and data from a file with another salt, fail verification.

use byteorder::{BigEndian, ByteOrder};

pub(super) const CHECKSUM_BYTES: usize = 4;

pub(super) fn compute_checksum(salt: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

/// Overwrites the first four bytes with the checksum of the remaining bytes.
pub(super) fn write_checksum(salt: u32, bytes: &mut [u8]) {
    let (checksum, payload) = bytes.split_at_mut(CHECKSUM_BYTES);
    BigEndian::write_u32(checksum, compute_checksum(salt, payload));
}

/// Returns the bytes after the first four, if those four are their checksum.
pub(super) fn verify_checksum(salt: u32, bytes: &[u8]) -> Option<&[u8]> {
    let (checksum, payload) = bytes.split_at_checked(CHECKSUM_BYTES)?;
    (BigEndian::read_u32(checksum) == compute_checksum(salt, payload)).then_some(payload)
}

/// Returns a salt that a publisher cannot predict, so that no message body can pass as a record.
pub(super) fn generate_salt() -> u32 {
    uuid::Uuid::new_v4().as_fields().0
}

/// Returns the only salt for which [`verify_checksum`] accepts `bytes`, by running CRC-32 backwards.
#[cfg(feature = "cli")]
pub(super) fn derive_salt(bytes: &[u8]) -> Option<u32> {
    const POLYNOMIAL: u32 = 0xEDB8_8320;
    let (checksum, payload) = bytes.split_at_checked(CHECKSUM_BYTES)?;
    let undo_bit = |state: u32, _| if state >> 31 == 1 { (state ^ POLYNOMIAL) << 1 | 1 } else { state << 1 };
    let undo_byte = |state, byte: &u8| (0..8).fold(state, undo_bit) ^ u32::from(*byte);
    Some(!payload.iter().rev().fold(!BigEndian::read_u32(checksum), undo_byte))
}
