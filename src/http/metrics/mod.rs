//! The Prometheus pages. A metric with the same meaning as one of RabbitMQ's has RabbitMQ's name.

mod broker;
mod format;
mod node;
mod queues;
mod scope;
mod shovels;
mod topology;
mod writer;

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::registry::Registry;

use self::broker::BrokerMetrics;
use self::format::Format;
use self::node::NodeMetrics;
use self::queues::QueueMetrics;
use self::scope::Scope;
use self::shovels::ShovelMetrics;
use self::topology::TopologyMetrics;
use self::writer::{MetricSource, MetricWriter};
use super::context::NodeContext;
use super::response::HttpResult;
use crate::broker::Principal;

/// With `?aggregate=true` each per-queue metric is a single series, which suits a broker with many queues.
pub(super) fn render_metrics(context: &mut NodeContext) -> HttpResult {
    let scope =
        if context.request.parse_query_bool("aggregate")? { Scope::Aggregated } else { Scope::Default };
    render_page(context, scope)
}

pub(super) fn render_per_object_metrics(context: &mut NodeContext) -> HttpResult {
    render_page(context, Scope::PerObject)
}

pub(super) fn render_detailed_metrics(context: &mut NodeContext) -> HttpResult {
    let list_values = |name| context.request.iter_query_values(name).collect();
    let scope = Scope::Detailed { families: list_values("family"), vhosts: list_values("vhost") };
    render_page(context, scope)
}

/// Only the leader of a cluster reports clients and messages, so that a sum over the nodes counts each once.
fn render_page(context: &mut NodeContext, scope: Scope) -> HttpResult {
    context.request.reserve_report_memory()?;
    let mut sources: Vec<Box<dyn MetricSource>> = vec![Box::new(NodeMetrics::collect(context.node))];
    if let Some(core) = context.node.get_core() {
        let admin = core.create_admin(&Principal::Embedded);
        let broker = BrokerMetrics::collect(&admin);
        // The lists would wait for the lock of a stalled vhost.
        let is_complete = broker.is_complete();
        sources.push(Box::new(broker));
        if is_complete {
            sources.push(Box::new(QueueMetrics::collect(&admin, &scope)));
            sources.push(Box::new(ShovelMetrics::collect(&admin)));
            sources.push(Box::new(TopologyMetrics::collect(&core, &scope)));
        }
    }
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Page { scope, sources }));
    Ok(Format::negotiate(context.request.get_header("accept")).create_response(registry))
}

struct Page {
    scope: Scope,
    sources: Vec<Box<dyn MetricSource>>,
}

impl Collector for Page {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut writer = MetricWriter::new(encoder, &self.scope);
        self.sources.iter().try_for_each(|source| source.write_metrics(&mut writer))
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Page").field("scope", &self.scope).finish_non_exhaustive()
    }
}
