//! The lists of vhosts and exchanges, which only the detailed page has.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::metrics::MetricType::Gauge;

use super::scope::{Scope, Selector};
use super::writer::{MetricSource, MetricWriter, Value};
use crate::broker::{Core, Principal, Vhost};
use crate::model::ExchangeSpec;

const VHOST_STATUS: Selector = Selector::ClusterWide("vhost_status");
const EXCHANGE_NAMES: Selector = Selector::ClusterWide("exchange_names");
const EXCHANGE_BINDINGS: Selector = Selector::ClusterWide("exchange_bindings");

#[derive(Default)]
pub(super) struct TopologyMetrics {
    vhosts: Vec<String>,
    exchanges: Vec<Exchange>,
}

struct Exchange {
    vhost: String,
    spec: ExchangeSpec,
    binding_count: u64,
}

impl TopologyMetrics {
    pub fn collect(core: &Core, scope: &Scope) -> Self {
        let has_exchanges = scope.includes(EXCHANGE_NAMES) || scope.includes(EXCHANGE_BINDINGS);
        let mut metrics = Self::default();
        if has_exchanges || scope.includes(VHOST_STATUS) {
            metrics.vhosts = core.create_admin(&Principal::Embedded).list_vhosts();
            metrics.vhosts.retain(|name| scope.includes_vhost(name));
        }
        for name in metrics.vhosts.iter().filter(|_| has_exchanges) {
            // A vhost that was deleted in the meantime has no exchanges.
            if let Ok(vhost) = core.open_vhost(&Principal::Embedded, name) {
                metrics.exchanges.extend(list_exchanges(name, &vhost, scope));
            }
        }
        metrics
    }
}

impl MetricSource for TopologyMetrics {
    fn write_metrics(&self, writer: &mut MetricWriter) -> fmt::Result {
        let vhosts = self.vhosts.iter().map(|name| ([("vhost", name.as_str())], Value::Integer(1)));
        writer.write_metric(
            VHOST_STATUS,
            "rabbitmq_cluster_vhost_status",
            Gauge,
            "A running vhost",
            vhosts,
        )?;
        writer.write_objects(
            EXCHANGE_NAMES,
            &[("rabbitmq_cluster_exchange_name", Gauge, "An exchange", |_| Value::Integer(1))],
            &self.exchanges,
            get_labels,
        )?;
        writer.write_objects(
            EXCHANGE_BINDINGS,
            &[(
                "rabbitmq_cluster_exchange_bindings",
                Gauge,
                "Bindings from an exchange",
                |exchange: &Exchange| exchange.binding_count.into(),
            )],
            &self.exchanges,
            get_labels,
        )
    }
}

/// Omits the default exchange, as RabbitMQ does.
fn list_exchanges(vhost_name: &str, vhost: &Vhost, scope: &Scope) -> Vec<Exchange> {
    let mut binding_counts = BTreeMap::<String, u64>::new();
    if scope.includes(EXCHANGE_BINDINGS) {
        for binding in vhost.list_bindings().unwrap_or_default() {
            *binding_counts.entry(binding.source).or_default() += 1;
        }
    }
    let specs = vhost.list_exchanges().unwrap_or_default().into_iter().filter(|spec| !spec.name.is_empty());
    let describe = |spec: ExchangeSpec| Exchange {
        vhost: vhost_name.to_owned(),
        binding_count: binding_counts.get(&spec.name).copied().unwrap_or(0),
        spec,
    };
    specs.map(describe).collect()
}

fn get_labels(exchange: &Exchange) -> [(&str, &str); 3] {
    [("vhost", &exchange.vhost), ("exchange", &exchange.spec.name), ("type", exchange.spec.kind.name())]
}
