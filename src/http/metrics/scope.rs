//! Which metrics a page has.

use std::collections::BTreeSet;

#[derive(Debug)]
pub(super) enum Scope {
    /// `/metrics?aggregate=true`.
    Aggregated,
    /// `/metrics`.
    Default,
    /// `/metrics/per-object`.
    PerObject,
    /// `/metrics/detailed`. An empty `vhosts` selects all.
    Detailed { families: BTreeSet<String>, vhosts: BTreeSet<String> },
}

/// Where a metric appears. A family is one of RabbitMQ's values for the parameter `family` of `/metrics/detailed`.
#[derive(Clone, Copy)]
pub(super) enum Selector {
    /// On every page, under the same name.
    Always,
    /// On every page, but on the detailed one only for any of these families.
    Common(&'static [&'static str]),
    /// On the per-object page, and on the detailed one for any of these families.
    PerObject(&'static [&'static str]),
    /// Only on the detailed page, for this family, and with an unchanged name.
    ClusterWide(&'static str),
}

impl Selector {
    pub const NOT_DETAILED: Self = Self::Common(&[]);
}

impl Scope {
    pub fn includes(&self, selector: Selector) -> bool {
        match (self, selector) {
            (_, Selector::Always) => true,
            (Self::Detailed { families, .. }, Selector::Common(names) | Selector::PerObject(names)) => {
                names.iter().any(|name| families.contains(*name))
            }
            (Self::Detailed { families, .. }, Selector::ClusterWide(name)) => families.contains(name),
            (_, Selector::Common(_)) | (Self::PerObject, Selector::PerObject(_)) => true,
            _ => false,
        }
    }

    pub fn includes_vhost(&self, name: &str) -> bool {
        !matches!(self, Self::Detailed { vhosts, .. } if !vhosts.is_empty() && !vhosts.contains(name))
    }

    pub fn is_aggregated(&self) -> bool {
        matches!(self, Self::Aggregated)
    }

    /// The value of the label `rabbitmq_endpoint`.
    pub fn endpoint_name(&self) -> &'static str {
        match self {
            Self::Aggregated => "aggregated",
            Self::Default | Self::PerObject => "per-object",
            Self::Detailed { .. } => "detailed",
        }
    }

    /// The detailed page has other names, so that it can be scraped together with another.
    pub fn format_metric_name(&self, name: &str, selector: Selector) -> String {
        match (self, selector) {
            (Self::Detailed { .. }, Selector::Common(_) | Selector::PerObject(_)) => {
                name.replacen('_', "_detailed_", 1)
            }
            _ => name.to_owned(),
        }
    }
}
