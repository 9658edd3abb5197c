//! Encodes tables of metrics, if they are in the page's scope.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::scope::{Scope, Selector};

/// A name, a type, a help text and a getter. The encoder adds `_total` to the name of a counter.
pub(super) type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> Value);

/// Data that was collected for a page.
pub(super) trait MetricSource: Send + Sync {
    fn write_metrics(&self, writer: &mut MetricWriter) -> fmt::Result;
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    /// The series is omitted.
    Unknown,
    Integer(u64),
    Float(f64),
}

/// Each bucket's upper bound and its count, which is not cumulative.
pub(super) struct Histogram {
    pub buckets: Vec<(f64, u64)>,
    pub sum: f64,
}

pub(super) struct MetricWriter<'e, 'p> {
    encoder: DescriptorEncoder<'e>,
    pub scope: &'p Scope,
}

impl<'e, 'p> MetricWriter<'e, 'p> {
    pub fn new(encoder: DescriptorEncoder<'e>, scope: &'p Scope) -> Self {
        Self { encoder, scope }
    }

    /// Writes each of `metrics` as one series without labels.
    pub fn write_object<T>(&mut self, selector: Selector, metrics: &[Metric<T>], object: &T) -> fmt::Result {
        self.write_objects(selector, metrics, std::slice::from_ref(object), |_| [])
    }

    /// Writes each of `metrics` with a series for each of `objects`.
    pub fn write_objects<T, const N: usize>(
        &mut self,
        selector: Selector,
        metrics: &[Metric<T>],
        objects: &[T],
        get_labels: impl Fn(&T) -> [(&str, &str); N],
    ) -> fmt::Result {
        for &(name, metric_type, help, get_value) in metrics {
            let series = objects.iter().map(|object| (get_labels(object), get_value(object)));
            self.write_metric(selector, name, metric_type, help, series)?;
        }
        Ok(())
    }

    /// The encoder adds `_info` to `name`.
    pub fn write_info<'s, const N: usize>(
        &mut self,
        selector: Selector,
        name: &str,
        help: &str,
        label_sets: impl IntoIterator<Item = [(&'s str, &'s str); N]>,
    ) -> fmt::Result {
        let series = label_sets.into_iter().map(|labels| (labels, Value::Integer(1)));
        self.write_metric(selector, name, MetricType::Info, help, series)
    }

    /// A metric without series is omitted.
    pub fn write_metric<'s, const N: usize>(
        &mut self,
        selector: Selector,
        name: &str,
        metric_type: MetricType,
        help: &str,
        series: impl IntoIterator<Item = ([(&'s str, &'s str); N], Value)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().filter(|(_, value)| !matches!(value, Value::Unknown)).peekable();
        if !self.scope.includes(selector) || series.peek().is_none() {
            return Ok(());
        }
        let name = self.scope.format_metric_name(name, selector);
        let mut encoder = self.encoder.encode_descriptor(&name, help, None, metric_type)?;
        for (labels, value) in series {
            match metric_type {
                MetricType::Info => encoder.encode_info(&labels)?,
                _ => encode_value(&mut encoder.encode_family(&labels)?, metric_type, value)?,
            }
        }
        Ok(())
    }

    pub fn write_histogram(&mut self, name: &str, help: &str, histogram: &Histogram) -> fmt::Result {
        if !self.scope.includes(Selector::NOT_DETAILED) {
            return Ok(());
        }
        let count = histogram.buckets.iter().map(|(_, count)| count).sum();
        let mut encoder = self.encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        encoder.encode_histogram::<NoLabelSet>(histogram.sum, count, &histogram.buckets, None)
    }
}

fn encode_value(encoder: &mut MetricEncoder, metric_type: MetricType, value: Value) -> fmt::Result {
    match (metric_type, value) {
        (_, Value::Unknown) => Ok(()),
        (MetricType::Counter, Value::Integer(count)) => {
            encoder.encode_counter::<NoLabelSet, _, u64>(&count, None)
        }
        (MetricType::Counter, Value::Float(sum)) => encoder.encode_counter::<NoLabelSet, _, u64>(&sum, None),
        // The encoder rejects an integer gauge above `i64::MAX`, which a limit may be.
        (_, Value::Integer(integer)) => match i64::try_from(integer) {
            Ok(integer) => encoder.encode_gauge(&integer),
            Err(_) => encoder.encode_gauge(&(integer as f64)),
        },
        (_, Value::Float(float)) => encoder.encode_gauge(&float),
    }
}

impl From<u64> for Value {
    fn from(integer: u64) -> Self {
        Self::Integer(integer)
    }
}

impl From<u32> for Value {
    fn from(integer: u32) -> Self {
        Self::Integer(integer.into())
    }
}

impl From<bool> for Value {
    fn from(is_true: bool) -> Self {
        Self::Integer(is_true.into())
    }
}

impl From<f64> for Value {
    fn from(float: f64) -> Self {
        Self::Float(float)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}
