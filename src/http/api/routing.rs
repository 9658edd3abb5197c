//! What the two route tables share.

use matchit::{Params, Router};
use percent_encoding::percent_decode_str;
use ureq_proto::http::{StatusCode, header};

use crate::http::context::PathParams;
use crate::http::response::{HttpError, HttpResult, Response};

pub(super) fn build_router<T: Copy>(routes: &[(&str, T)]) -> Router<T> {
    let mut router = Router::new();
    for (path, value) in routes {
        router.insert(*path, *value).expect("no two routes conflict");
    }
    router
}

pub(super) fn decode_path_params(params: &Params<'_, '_>) -> HttpResult<PathParams> {
    let decode_param = |(name, encoded): (&str, &str)| {
        let utf8_error = |_| HttpError::bad_request(format!("the {name} in the path is not UTF-8"));
        Ok((name.into(), percent_decode_str(encoded).decode_utf8().map_err(utf8_error)?.into()))
    };
    params.iter().map(decode_param).collect::<HttpResult<_>>().map(PathParams)
}

/// Returns the response to a method that is not among `allowed_methods`.
pub(super) fn create_method_error(allowed_methods: impl IntoIterator<Item = &'static str>) -> Response {
    let allowed = Vec::from_iter(allowed_methods).join(", ");
    let error = HttpError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this endpoint allows {allowed}"));
    Response::from(error).with_header(header::ALLOW, allowed)
}
