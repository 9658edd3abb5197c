//! Filtering by name, sorting, pagination and column selection for every list endpoint.
//!
//! Only the rows of the requested page are sorted, and a row is converted to JSON only when it is
//! sent. One page of a long list therefore costs little more than extracting each row's sort key.

use std::cmp::Ordering;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::json;

use super::context::RequestContext;
use super::response::{Body, HttpError, HttpResult, JSON_CONTENT_TYPE, Response};
use crate::broker::Pattern;
use crate::json::Json;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 200;
/// The timeout for matching a regular expression against all names of one list.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

/// An item of a list response.
pub(super) trait Row: 'static {
    /// The text that the `name` filter searches.
    fn name(&self) -> &str;

    /// The text that the `pattern` filter searches, as a permission does.
    fn permission_name(&self) -> &str {
        self.name()
    }

    /// Returns an object with at least the top-level fields for which `is_requested` returns true.
    /// `node_name` is the node that serves the item.
    fn to_json(&self, node_name: &str, is_requested: &dyn Fn(&str) -> bool) -> Json;

    /// Orders rows with equal sort keys. By default they keep their input order.
    fn break_tie(&self, _other: &Self) -> Ordering {
        Ordering::Equal
    }
}

/// For short lists, whose rows are converted eagerly.
impl Row for Json {
    fn name(&self) -> &str {
        self["name"].as_str().unwrap_or_default()
    }

    fn to_json(&self, _: &str, _: &dyn Fn(&str) -> bool) -> Json {
        self.clone()
    }
}

/// Responds with one object.
pub(super) fn render_object(context: &RequestContext, row: &impl Row) -> HttpResult {
    Ok(Response::json(&Columns::from_query(context)?.render(row)))
}

/// Responds with a list, or with one page of it if the query has a `page` parameter.
pub(super) fn render_list<R: Row>(context: &RequestContext, rows: impl IntoIterator<Item = R>) -> HttpResult {
    let columns = Columns::from_query(context)?;
    let rows: Vec<R> = rows.into_iter().collect();
    let total_count = rows.len();
    let rows = filter_rows(context, rows)?;
    let Some(page) = context.parse_query_param::<usize>("page")? else {
        let order = sort_row_indexes(context, &rows, 0..rows.len())?;
        return Ok(stream_array(order.into_iter().map(move |index| columns.render(&rows[index]))));
    };
    let page_size = context.parse_query_param("page_size")?.unwrap_or(DEFAULT_PAGE_SIZE);
    if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
        return Err(HttpError::bad_request(format!(
            "page ({page}) must be at least 1, and page_size ({page_size}) from 1 to {MAX_PAGE_SIZE}"
        )));
    }
    let [start, end] = [page - 1, page].map(|pages| pages.saturating_mul(page_size).min(rows.len()));
    let indexes = sort_row_indexes(context, &rows, start..end)?;
    let counts = json!({
        "filtered_count": rows.len(),
        "item_count": indexes.len(),
        "page": page,
        "page_count": rows.len().div_ceil(page_size),
        "page_size": page_size,
        "total_count": total_count,
    });
    Ok(stream_object(counts, "items", indexes.into_iter().map(move |index| columns.render(&rows[index]))))
}

/// Responds with an array whose items are serialized as they are sent.
pub(super) fn stream_array(items: impl Iterator<Item = Json> + 'static) -> Response {
    let write_body = move |output: &mut dyn Write| write_array(output, items);
    Response::new(JSON_CONTENT_TYPE, Body::Streamed(Box::new(write_body)))
}

/// Responds with `row` and an additional array `field`, whose `items` are serialized as they are sent.
pub(super) fn render_object_with_array<R: Row>(
    context: &RequestContext,
    row: &impl Row,
    field: &'static str,
    items: Vec<R>,
) -> HttpResult {
    let columns = Columns::from_query(context)?;
    let object = columns.render(row);
    if columns.render(&json!({ field: [] })).get(field).is_none() {
        return Ok(Response::json(&object));
    }
    let render_item = move |item: R| {
        columns.render(&json!({ field: item.to_json(&columns.node_name, &|_| true) }))[field].take()
    };
    Ok(stream_object(object, field, items.into_iter().map(render_item)))
}

/// Responds with `object` and an additional array `field`, whose `items` are serialized as they are sent.
fn stream_object(object: Json, field: &'static str, items: impl Iterator<Item = Json> + 'static) -> Response {
    let write_body = move |output: &mut dyn Write| {
        output.write_all(b"{")?;
        for (name, value) in object.as_object().into_iter().flatten() {
            write!(output, "{}:{value},", Json::from(name.as_str()))?;
        }
        write!(output, "{}:", Json::from(field))?;
        write_array(output, items)?;
        output.write_all(b"}")
    };
    Response::new(JSON_CONTENT_TYPE, Body::Streamed(Box::new(write_body)))
}

fn write_array(output: &mut dyn Write, items: impl Iterator<Item = Json>) -> io::Result<()> {
    output.write_all(b"[")?;
    for (index, item) in items.enumerate() {
        if index > 0 {
            output.write_all(b",")?;
        }
        serde_json::to_writer(&mut *output, &item)?;
    }
    output.write_all(b"]")
}

fn filter_rows<R: Row>(context: &RequestContext, mut rows: Vec<R>) -> HttpResult<Vec<R>> {
    if let Some(pattern) = context.request.get_query_param("pattern") {
        rows = select_matching_rows(rows, R::permission_name, &pattern, "")?;
    }
    let Some(name) = context.request.get_query_param("name") else { return Ok(rows) };
    if context.parse_query_bool("use_regex")? {
        return select_matching_rows(rows, R::name, &name, "(?i)");
    }
    let name = name.to_lowercase();
    rows.retain(|row| row.name().to_lowercase().contains(&name));
    Ok(rows)
}

/// `options` precedes `text` in the regular expression.
fn select_matching_rows<R>(
    rows: Vec<R>,
    get_name: fn(&R) -> &str,
    text: &str,
    options: &str,
) -> HttpResult<Vec<R>> {
    let search_error =
        |cause: String| HttpError::bad_request(format!("cannot search for the name {text:?}: {cause}"));
    let pattern =
        Pattern::new("name", &format!("{options}{text}")).map_err(|error| search_error(error.to_string()))?;
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    let mut matching_rows = Vec::new();
    for row in rows {
        if Instant::now() > deadline {
            return Err(search_error(format!("timed out after {SEARCH_TIMEOUT:?}")));
        }
        if pattern.try_match(get_name(&row)).map_err(|error| search_error(error.to_string()))? {
            matching_rows.push(row);
        }
    }
    Ok(matching_rows)
}

/// Returns the indexes of the rows at the positions `range` in the requested sort order.
fn sort_row_indexes<R: Row>(
    context: &RequestContext,
    rows: &[R],
    range: Range<usize>,
) -> HttpResult<Vec<usize>> {
    let is_reversed = context.parse_query_bool("sort_reverse")?;
    let keys: Option<Vec<Json>> = context
        .request
        .get_query_param("sort")
        .map(|path| rows.iter().map(|row| extract_sort_key(row, &context.node_name, &path)).collect());
    let compare_rows = |&left: &usize, &right: &usize| {
        let by_key = keys.as_ref().map_or(Ordering::Equal, |keys| compare_json(&keys[left], &keys[right]));
        let order = by_key.then_with(|| rows[left].break_tie(&rows[right])).then(left.cmp(&right));
        if is_reversed { order.reverse() } else { order }
    };
    let mut indexes: Vec<usize> = (0..rows.len()).collect();
    if range.end < indexes.len() {
        indexes.select_nth_unstable_by(range.end, compare_rows);
        indexes.truncate(range.end);
    }
    if range.start < indexes.len() {
        indexes.select_nth_unstable_by(range.start, compare_rows);
    }
    indexes.drain(..range.start);
    indexes.sort_unstable_by(compare_rows);
    Ok(indexes)
}

fn extract_sort_key(row: &impl Row, node_name: &str, path: &str) -> Json {
    let mut json = row.to_json(node_name, &|field| get_top_level_field(path) == field);
    path.split('.')
        .try_fold(&mut json, |json, step| json.get_mut(step))
        // Arrays and objects have no order, and may be large.
        .filter(|key| !key.is_array() && !key.is_object())
        .map_or(Json::Null, Json::take)
}

/// A total order even for a column of mixed types. Missing values sort first.
fn compare_json(left: &Json, right: &Json) -> Ordering {
    let to_number = |json: &Json| json.as_f64().unwrap_or(f64::NEG_INFINITY);
    (left.as_str(), left.as_bool())
        .cmp(&(right.as_str(), right.as_bool()))
        .then_with(|| to_number(left).total_cmp(&to_number(right)))
}

fn get_top_level_field(path: &str) -> &str {
    path.split_once('.').map_or(path, |(first, _)| first)
}

/// The dotted paths to keep. An empty list keeps every field.
struct Columns {
    paths: Vec<String>,
    node_name: String,
}

impl Columns {
    fn from_query(context: &RequestContext) -> HttpResult<Self> {
        let text = context.request.get_query_param("columns").unwrap_or_default();
        let paths: Vec<_> = text.split_terminator(',').map(|path| path.trim().to_owned()).collect();
        if paths.len() > MAX_COLUMNS {
            return Err(HttpError::bad_request(format!(
                "columns has {} entries, but the maximum is {MAX_COLUMNS}",
                paths.len()
            )));
        }
        Ok(Self { paths, node_name: context.node_name.clone() })
    }

    fn render(&self, row: &impl Row) -> Json {
        if self.paths.is_empty() {
            return row.to_json(&self.node_name, &|_| true);
        }
        let mut json = row.to_json(&self.node_name, &|field| {
            self.paths.iter().any(|path| get_top_level_field(path) == field)
        });
        retain_paths(&mut json, &self.paths.iter().map(String::as_str).collect::<Vec<_>>());
        json
    }
}

fn retain_paths(json: &mut Json, paths: &[&str]) {
    match json {
        Json::Array(items) => {
            for item in items {
                retain_paths(item, paths);
            }
        }
        Json::Object(fields) => {
            for (name, mut value) in std::mem::take(fields) {
                if !paths.contains(&name.as_str()) {
                    let nested_paths: Vec<_> = paths
                        .iter()
                        .filter_map(|path| path.strip_prefix(name.as_str())?.strip_prefix('.'))
                        .collect();
                    if nested_paths.is_empty() {
                        continue;
                    }
                    retain_paths(&mut value, &nested_paths);
                }
                fields.insert(name, value);
            }
        }
        _ => {}
    }
}
