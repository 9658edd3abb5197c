//! Extracts an uploaded file from a `multipart/form-data` body (RFC 7578).

use memchr::memmem;

use super::response::{HttpError, HttpResult};

const FILE_FIELD: &str = "file";
/// RFC 2046's limit.
const MAX_BOUNDARY_BYTES: usize = 70;

/// Returns the content of the form field `file`, or all of `body` if `content_type` is not `multipart/form-data`.
pub(super) fn extract_file<'a>(content_type: Option<&str>, body: &'a [u8]) -> HttpResult<&'a [u8]> {
    let content_type = content_type.unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default();
    if !media_type.trim().eq_ignore_ascii_case("multipart/form-data") {
        return Ok(body);
    }
    let boundary = find_parameter(content_type, "boundary")
        .filter(|boundary| (1..=MAX_BOUNDARY_BYTES).contains(&boundary.len()))
        .ok_or_else(|| {
            HttpError::bad_request(format!(
                "multipart/form-data requires a boundary of 1 to {MAX_BOUNDARY_BYTES} bytes"
            ))
        })?;
    let delimiter = format!("\r\n--{boundary}");
    // A delimiter at the start of the body has no preceding line break.
    let initial_delimiter = &delimiter.as_bytes()[2..];
    let mut part_start = body.starts_with(initial_delimiter).then_some(initial_delimiter.len());
    for part_end in memmem::find_iter(body, &delimiter) {
        if let Some(content) = part_start.and_then(|start| read_file_part(body.get(start..part_end)?)) {
            return Ok(content);
        }
        part_start = Some(part_end + delimiter.len());
    }
    Err(HttpError::bad_request(format!("the multipart body has no complete field named {FILE_FIELD:?}")))
}

/// Returns the content of `part` if it is the field `file`.
fn read_file_part(part: &[u8]) -> Option<&[u8]> {
    const HEADERS_END: &[u8] = b"\r\n\r\n";

    let headers_length = memmem::find(part, HEADERS_END)?;
    let headers = String::from_utf8_lossy(&part[..headers_length]);
    let (_, disposition) = headers
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"))?;
    (find_parameter(disposition, "name")? == FILE_FIELD).then(|| &part[headers_length + HEADERS_END.len()..])
}

/// Returns the unquoted value of the parameter `name` in a header such as `form-data; name="file"`.
fn find_parameter<'a>(header_value: &'a str, name: &str) -> Option<&'a str> {
    let mut parameters = header_value.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, value) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    Some(value.trim().trim_matches('"'))
}
