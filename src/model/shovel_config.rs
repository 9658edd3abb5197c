//! A shovel's definition in typed form. The keys and their defaults are those of RabbitMQ's dynamic shovels.

use std::time::Duration;

use super::shovel_uri::ShovelUri;
use super::{Error, MAX_NAME_BYTES, Properties, Result, Table, Text, Value};

const DEFAULT_PREFETCH: u16 = 1000;
const DEFAULT_RECONNECT_DELAY_SECONDS: u32 = 5;

pub(crate) struct ShovelConfig {
    pub source: SourceConfig,
    pub destination: DestinationConfig,
    pub ack_mode: ShovelAckMode,
    /// `None` if the shovel does not reconnect.
    pub reconnect_delay: Option<Duration>,
}

pub(crate) struct SourceConfig {
    pub uris: Vec<ShovelUri>,
    pub origin: ShovelOrigin,
    /// Not zero.
    pub prefetch: u16,
    pub consumer_tag: String,
    pub consumer_arguments: Table,
    pub delete_after: DeleteAfter,
}

pub(crate) enum ShovelOrigin {
    Queue(ShovelQueue),
    Exchange { name: String, binding_key: String },
}

pub(crate) struct ShovelQueue {
    pub name: String,
    /// For the declaration of a missing queue.
    pub arguments: Table,
    /// Whether a missing queue is an error instead.
    pub is_predeclared: bool,
}

pub(crate) struct DestinationConfig {
    pub uris: Vec<ShovelUri>,
    pub queue: Option<ShovelQueue>,
    /// `None` keeps each message's own exchange, unless there is a `queue`. So does `routing_key`.
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    /// Those that are set replace the message's.
    pub properties: Properties,
    pub adds_forward_headers: bool,
    pub adds_timestamp_header: bool,
}

/// When a message is acked at the source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShovelAckMode {
    OnConfirm,
    /// `no-ack` too: a consumer without acks has no prefetch to bound what a failure loses.
    OnPublish,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

impl ShovelConfig {
    /// An error names the key, and quotes no value.
    pub fn parse(definition: &Table) -> Result<Self> {
        let mut keys = KeyReader(definition.clone());
        let source = parse_source(&mut keys)?;
        let destination = parse_destination(&mut keys)?;
        let ack_mode = match keys.take_choice("ack-mode", &["on-confirm", "on-publish", "no-ack"])? {
            "on-confirm" => ShovelAckMode::OnConfirm,
            _ => ShovelAckMode::OnPublish,
        };
        let seconds = keys.take_integer(&["reconnect-delay"])?.unwrap_or(DEFAULT_RECONNECT_DELAY_SECONDS);
        keys.check_empty()?;
        let reconnect_delay = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        Ok(Self { source, destination, ack_mode, reconnect_delay })
    }

    /// Returns a copy of the `definition` that this was parsed from, with redacted URIs.
    pub fn redact_definition(&self, definition: &Table) -> Table {
        let redact = |uris: &[ShovelUri]| match uris {
            [uri] => Value::from(uri.redacted.as_str()),
            _ => Value::Array(uris.iter().map(|uri| uri.redacted.as_str().into()).collect()),
        };
        let definition = definition.clone().with("src-uri", redact(&self.source.uris));
        definition.with("dest-uri", redact(&self.destination.uris))
    }
}

fn parse_source(keys: &mut KeyReader) -> Result<SourceConfig> {
    let uris = keys.take_uris("src")?;
    let binding_key = keys.take_name("src-exchange-key")?.unwrap_or_default();
    let origin = match (keys.take_queue("src")?, keys.take_name("src-exchange")?) {
        (Some(queue), None) => ShovelOrigin::Queue(queue),
        (None, Some(name)) => ShovelOrigin::Exchange { name, binding_key },
        _ => return Err(Error::Invalid(r#"expected exactly one of "src-queue" and "src-exchange""#.into())),
    };
    let prefetch = keys.take_integer(&["src-prefetch-count", "prefetch-count"])?.unwrap_or(DEFAULT_PREFETCH);
    let parse_delete_after = |value: &Value| match value.as_str() {
        Some("never") => Some(DeleteAfter::Never),
        Some("queue-length") => Some(DeleteAfter::QueueLength),
        _ => value.as_i64()?.try_into().ok().map(DeleteAfter::Count),
    };
    let expected = "never, queue-length or a message count";
    let delete_after =
        keys.take_value(&["src-delete-after", "delete-after"], expected, parse_delete_after)?;
    Ok(SourceConfig {
        uris,
        origin,
        prefetch: if prefetch == 0 { u16::MAX } else { prefetch },
        consumer_tag: keys.take_name("src-consumer-name")?.unwrap_or_default(),
        consumer_arguments: keys.take_table(&["src-consumer-args"])?,
        delete_after: delete_after.unwrap_or(DeleteAfter::Never),
    })
}

fn parse_destination(keys: &mut KeyReader) -> Result<DestinationConfig> {
    let config = DestinationConfig {
        uris: keys.take_uris("dest")?,
        queue: keys.take_queue("dest")?,
        exchange: keys.take_name("dest-exchange")?,
        routing_key: keys.take_name("dest-exchange-key")?,
        properties: parse_properties(keys.take_table(&["dest-publish-properties", "publish-properties"])?)?,
        adds_forward_headers: keys.take_flag(&["dest-add-forward-headers", "add-forward-headers"])?,
        adds_timestamp_header: keys.take_flag(&["dest-add-timestamp-header", "add-timestamp-header"])?,
    };
    if config.queue.is_some() && config.exchange.is_some() {
        return Err(Error::Invalid(r#"expected at most one of "dest-queue" and "dest-exchange""#.into()));
    }
    Ok(config)
}

fn parse_properties(table: Table) -> Result<Properties> {
    let mut keys = KeyReader(table);
    let mut take_text = |key| keys.take_name(key).map(|text| text.map(Text::from));
    let properties = Properties {
        content_type: take_text("content_type")?,
        content_encoding: take_text("content_encoding")?,
        correlation_id: take_text("correlation_id")?,
        reply_to: take_text("reply_to")?,
        expiration: take_text("expiration")?,
        message_id: take_text("message_id")?,
        kind: take_text("type")?,
        user_id: take_text("user_id")?,
        app_id: take_text("app_id")?,
        cluster_id: take_text("cluster_id")?,
        delivery_mode: keys.take_integer(&["delivery_mode"])?,
        priority: keys.take_integer(&["priority"])?,
        timestamp: keys.take_integer(&["timestamp"])?,
        headers: Some(keys.take_table(&["headers"])?).filter(|headers| !headers.is_empty()),
    };
    keys.check_empty()?;
    Ok(properties)
}

/// The keys that have not been read.
struct KeyReader(Table);

impl KeyReader {
    /// Removes all of the synonyms `keys`, and converts the value of the first that was present.
    fn take_value<T>(
        &mut self,
        keys: &[&str],
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut first = None;
        for key in keys {
            if let Some(value) = self.0.remove(key).filter(|value| *value != Value::Void) {
                let converted = convert(&value);
                first = first.or(Some(
                    converted.ok_or_else(|| Error::Invalid(format!("{key:?} must be {expected}")))?,
                ));
            }
        }
        Ok(first)
    }

    fn take_name(&mut self, key: &str) -> Result<Option<String>> {
        self.take_value(&[key], &format!("a string of at most {MAX_NAME_BYTES} bytes"), |value| {
            value.as_str().filter(|name| name.len() <= MAX_NAME_BYTES).map(String::from)
        })
    }

    fn take_integer<N: TryFrom<i64>>(&mut self, keys: &[&str]) -> Result<Option<N>> {
        let expected = format!("an integer that fits {}", std::any::type_name::<N>());
        self.take_value(keys, &expected, |value| value.as_i64()?.try_into().ok())
    }

    fn take_flag(&mut self, keys: &[&str]) -> Result<bool> {
        let flag = self.take_value(keys, "true or false", |value| match value {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        });
        Ok(flag?.unwrap_or_default())
    }

    fn take_table(&mut self, keys: &[&str]) -> Result<Table> {
        let table = self.take_value(keys, "an object", |value| match value {
            Value::Table(table) => Some(table.clone()),
            // Erlang serializes an empty object as an empty array.
            Value::Array(items) if items.is_empty() => Some(Table::new()),
            _ => None,
        });
        Ok(table?.unwrap_or_default())
    }

    /// The default is the first of `choices`.
    fn take_choice(&mut self, key: &str, choices: &[&'static str]) -> Result<&'static str> {
        let find_choice =
            |value: &Value| choices.iter().copied().find(|choice| value.as_str() == Some(choice));
        Ok(self
            .take_value(&[key], &format!("one of {}", choices.join(", ")), find_choice)?
            .unwrap_or(choices[0]))
    }

    fn take_uris(&mut self, prefix: &str) -> Result<Vec<ShovelUri>> {
        let protocol = self.take_choice(&format!("{prefix}-protocol"), &["amqp091", "local"])?;
        let key = format!("{prefix}-uri");
        let texts = self.take_value(&[&key], "a URI or a non-empty list of URIs", |value| match value {
            Value::Array(items) if !items.is_empty() => {
                items.iter().map(|item| item.as_str().map(String::from)).collect()
            }
            _ => Some(vec![value.as_str()?.to_owned()]),
        })?;
        let texts = texts.ok_or_else(|| Error::Invalid(format!("{key:?} is missing")))?;
        texts.iter().map(|text| ShovelUri::parse(&key, text, protocol)).collect()
    }

    fn take_queue(&mut self, prefix: &str) -> Result<Option<ShovelQueue>> {
        let arguments = self.take_table(&[&format!("{prefix}-queue-args")])?;
        let is_predeclared = self.take_flag(&[&format!("{prefix}-predeclared")])?;
        match self.take_name(&format!("{prefix}-queue"))? {
            Some(name) if name.is_empty() => Err(Error::Invalid(format!("\"{prefix}-queue\" is empty"))),
            name => Ok(name.map(|name| ShovelQueue { name, arguments, is_predeclared })),
        }
    }

    fn check_empty(&self) -> Result<()> {
        match self.0.iter().next() {
            Some((key, _)) => Err(Error::Invalid(format!("unknown key {:?}", key.to_str_lossy()))),
            None => Ok(()),
        }
    }
}
