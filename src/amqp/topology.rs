//! Maps the exchange and queue methods to calls on a virtual host, with AMQP's naming conventions.

use super::codec::Method;
use super::exception::{Exception, ReplyCode};
use super::sink::saturate_to_u32;
use crate::broker::Vhost;
use crate::model::{BindingSpec, DeleteIf, Destination, ExchangeSpec, QueueInfo, QueueSpec, Table};
use crate::threads::Pending;

/// One channel's view of its virtual host.
pub(super) struct TopologyCalls<'a> {
    pub vhost: &'a Vhost,
    /// The queue last declared on the channel.
    pub last_queue: Option<&'a str>,
}

impl TopologyCalls<'_> {
    /// Returns the method's reply, regardless of `no_wait`.
    pub fn execute_method(&self, method: Method) -> Result<Pending<Method>, Exception> {
        let vhost = self.vhost;
        Ok(match method {
            Method::ExchangeDeclare { exchange, passive: true, .. } => {
                self.check_exchange_exists(&strip_newlines(exchange))?;
                Pending::Ready(Method::ExchangeDeclareOk)
            }
            Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, arguments, .. } => {
                let name = strip_newlines(exchange);
                let spec =
                    ExchangeSpec { name, kind: kind.parse()?, durable, auto_delete, internal, arguments };
                vhost.declare_exchange(spec)?.map(|()| Method::ExchangeDeclareOk)
            }
            Method::ExchangeDelete { exchange, if_unused, .. } => {
                let condition = DeleteIf { unused: if_unused, empty: false };
                vhost
                    .delete_exchange(&strip_newlines(exchange), condition)?
                    .map(|()| Method::ExchangeDeleteOk)
            }
            Method::ExchangeBind { destination, source, key, arguments, .. } => {
                let binding = build_exchange_binding(destination, source, key, arguments);
                vhost.bind(binding)?.map(|()| Method::ExchangeBindOk)
            }
            Method::ExchangeUnbind { destination, source, key, arguments, .. } => {
                let binding = build_exchange_binding(destination, source, key, arguments);
                vhost.unbind(binding)?.map(|()| Method::ExchangeUnbindOk)
            }
            Method::QueueDeclare { queue, passive: true, .. } => {
                Pending::Ready(build_declare_ok(vhost.declare_queue_passive(&strip_newlines(queue))?))
            }
            Method::QueueDeclare { queue, durable, exclusive, auto_delete, arguments, .. } => {
                let spec =
                    QueueSpec { name: strip_newlines(queue), durable, exclusive, auto_delete, arguments };
                vhost.declare_queue(spec)?.map(build_declare_ok)
            }
            Method::QueueBind { queue, exchange, key, arguments, .. } => {
                let binding = self.build_queue_binding(queue, exchange, key, arguments)?;
                vhost.bind(binding)?.map(|()| Method::QueueBindOk)
            }
            Method::QueueUnbind { queue, exchange, key, arguments } => {
                let binding = self.build_queue_binding(queue, exchange, key, arguments)?;
                vhost.unbind(binding)?.map(|()| Method::QueueUnbindOk)
            }
            Method::QueuePurge { queue, .. } => {
                let purged = vhost.purge_queue(&resolve_queue_name(queue, self.last_queue)?)?;
                purged.map(|count| Method::QueuePurgeOk { messages: saturate_to_u32(count) })
            }
            Method::QueueDelete { queue, if_unused, if_empty, .. } => {
                let name = resolve_queue_name(strip_newlines(queue), self.last_queue)?;
                let deleted = vhost.delete_queue(&name, DeleteIf { unused: if_unused, empty: if_empty })?;
                deleted.map(|count| Method::QueueDeleteOk { messages: saturate_to_u32(count) })
            }
            _ => return Err(Exception::invalid_channel_method()),
        })
    }

    fn check_exchange_exists(&self, name: &str) -> Result<(), Exception> {
        if name.is_empty() {
            return Err(
                ReplyCode::AccessRefused.to_exception("operation not permitted on the default exchange")
            );
        }
        self.vhost.get_exchange(name)?;
        Ok(())
    }

    /// If `queue` and `key` are both empty, both default to the name of the last declared queue.
    fn build_queue_binding(
        &self,
        queue: String,
        exchange: String,
        key: String,
        arguments: Table,
    ) -> Result<BindingSpec, Exception> {
        let is_key_implied = queue.is_empty() && key.is_empty();
        let queue = resolve_queue_name(strip_newlines(queue), self.last_queue)?;
        let key = if is_key_implied { queue.clone() } else { key };
        let source = strip_newlines(exchange);
        Ok(BindingSpec { source, destination: Destination::Queue(queue), key, arguments })
    }
}

/// An empty `name` refers to `last_queue`.
pub(super) fn resolve_queue_name(name: String, last_queue: Option<&str>) -> Result<String, Exception> {
    if !name.is_empty() {
        return Ok(name);
    }
    last_queue
        .map(String::from)
        .ok_or_else(|| ReplyCode::NotFound.to_exception("no previously declared queue"))
}

fn build_declare_ok(queue: QueueInfo) -> Method {
    Method::QueueDeclareOk {
        queue: queue.name,
        messages: saturate_to_u32(queue.ready),
        consumers: queue.consumers,
    }
}

fn build_exchange_binding(destination: String, source: String, key: String, arguments: Table) -> BindingSpec {
    let destination = Destination::Exchange(strip_newlines(destination));
    BindingSpec { source: strip_newlines(source), destination, key, arguments }
}

/// RabbitMQ removes CR and LF from names in declare, bind and delete methods.
fn strip_newlines(mut name: String) -> String {
    name.retain(|character| !matches!(character, '\r' | '\n'));
    name
}
