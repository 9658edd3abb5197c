//! Exchanges: list, show, declare and delete.

use super::access::{describe_exchange_access, is_access_requested};
use crate::http::context::RequestContext;
use crate::http::list::{Row, render_list, render_object};
use crate::http::response::{HttpResult, Response};
use crate::json::{Fields, Json, spec};
use crate::model::{DeleteIf, ExchangeSpec};

pub(super) fn list_exchanges(context: &mut RequestContext) -> HttpResult {
    let mut rows = Vec::new();
    for vhost in context.list_vhosts()? {
        rows.extend(
            vhost.list_exchanges()?.into_iter().map(|spec| ExchangeRow { vhost: vhost.name().into(), spec }),
        );
    }
    render_list(context, rows)
}

pub(super) fn get_exchange(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let name = context.get_exchange_param("exchange");
    let mut json = spec::exchange_to_json(vhost.name(), &vhost.get_exchange(name)?);
    json["alternate_exchange"] = vhost.get_alternate_exchange(name)?.into();
    if is_access_requested(context)? {
        json["access"] = describe_exchange_access(&vhost, name)?;
    }
    render_object(context, &json)
}

pub(super) fn put_exchange(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let exchange =
        spec::exchange_from_json(context.get_exchange_param("exchange"), Fields::from_json(&body)?)?;
    let existed = vhost.get_exchange(&exchange.name).is_ok();
    vhost.declare_exchange(exchange)?.wait()?;
    Ok(Response::for_put(existed))
}

pub(super) fn delete_exchange(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let only_if = DeleteIf { unused: context.parse_query_bool("if-unused")?, empty: false };
    let exchange = vhost.get_exchange(context.get_exchange_param("exchange"))?;
    vhost.delete_exchange(&exchange.name, only_if)?.wait()?;
    Ok(Response::no_content())
}

struct ExchangeRow {
    vhost: String,
    spec: ExchangeSpec,
}

impl Row for ExchangeRow {
    fn name(&self) -> &str {
        &self.spec.name
    }

    fn permission_name(&self) -> &str {
        if self.spec.name.is_empty() { "amq.default" } else { &self.spec.name }
    }

    fn to_json(&self, _: &str, _: &dyn Fn(&str) -> bool) -> Json {
        spec::exchange_to_json(&self.vhost, &self.spec)
    }
}
