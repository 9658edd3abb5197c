//! Validates and routes one principal's messages while its vhost is read-locked.

use std::cell::Cell;
use std::ops::Range;

use super::headers::{sanitize_headers, validate_control_headers, validate_header};
use super::original_route::find_original_route;
use super::outcome::{PublishOptions, PublishOutcome};
use super::routed_batch::{RoutedBatch, RoutedMessage, estimate_copy_bytes};
use crate::broker::access::{AccessKind, Authorizer, Role, TopicAccess};
use crate::broker::error::{PublishError, Result};
use crate::broker::settings::Limits;
use crate::broker::topology::{ExchangeIndex, list_extra_keys};
use crate::broker::topology_manager::{LiveVhost, TopologyManager};
use crate::model::{Entity, Envelope, ExchangeSpec, Value, argument};
use crate::queue::MAX_MILLIS;
use crate::store::Entry;
use crate::threads::{Clock, Timestamp};

pub(in crate::broker) struct BatchRouter<'a> {
    pub vhost: LiveVhost<'a>,
    pub(super) topology: &'a TopologyManager,
    pub(super) limits: &'a Limits,
    pub(super) authorizer: Authorizer<'a>,
    /// The direct reply-to queue of the publishing channel.
    pub(super) reply_queue: Option<&'a str>,
    pub(super) now: Timestamp,
    pub(super) clock: &'a Clock,
    /// The exchange that last passed the permission check. Caching it avoids most pattern matches.
    pub(super) permitted_exchange: Cell<Option<ExchangeIndex>>,
}

impl BatchRouter<'_> {
    /// Appends the valid `messages` to `batch`, including unroutable ones. Stops when the estimated
    /// size of their copies reaches `max_copy_bytes`.
    pub fn route_batch(
        &self,
        messages: &[Envelope],
        options: PublishOptions,
        max_copy_bytes: usize,
        batch: &mut RoutedBatch,
    ) -> PublishOutcome {
        let mut outcome = PublishOutcome { processed_count: messages.len(), ..PublishOutcome::default() };
        let mut remaining_bytes = max_copy_bytes;
        // The last exchange and routing key whose targets depend on nothing else, with those targets.
        let mut cached_route: Option<(&[u8], Range<usize>)> = None;
        for (index, message) in messages.iter().enumerate() {
            if remaining_bytes == 0 {
                outcome.processed_count = index;
                outcome.unprocessed_count = messages.len() - index;
                break;
            }
            let routed = self.validate_message(message).and_then(|envelope| match &cached_route {
                Some((route, queues)) if message.has_no_control_properties() && *route == message.route() => {
                    Ok((envelope, queues.clone()))
                }
                _ => {
                    let exchange = self.resolve_exchange(message)?;
                    let start = batch.queues.len();
                    let depends_only_on_key =
                        self.vhost.route(exchange, message, &mut batch.scratch, &mut batch.queues);
                    let queues = start..batch.queues.len();
                    let is_cacheable = depends_only_on_key && message.has_no_control_properties();
                    cached_route = is_cacheable.then(|| (message.route(), queues.clone()));
                    Ok((envelope, queues))
                }
            });
            match routed {
                Ok((envelope, queues)) => {
                    remaining_bytes =
                        remaining_bytes.saturating_sub(queues.len() * estimate_copy_bytes(&envelope));
                    let entry = Entry { envelope, enqueued_at: self.now };
                    batch.messages.push(RoutedMessage { index, entry, queues });
                }
                Err(error) => {
                    if outcome.record_failure(index, error.into(), options).is_break() {
                        break;
                    }
                }
            }
        }
        outcome
    }

    /// Appends the valid `messages` to `envelopes` without routing them.
    pub fn validate_batch(
        &self,
        messages: &[Envelope],
        options: PublishOptions,
        envelopes: &mut Vec<Envelope>,
    ) -> PublishOutcome {
        let mut outcome = PublishOutcome { processed_count: messages.len(), ..PublishOutcome::default() };
        for (index, message) in messages.iter().enumerate() {
            let validated = self.validate_message(message);
            match validated.and_then(|envelope| self.resolve_exchange(message).map(|_| envelope)) {
                Ok(envelope) => envelopes.push(envelope),
                Err(error) => {
                    if outcome.record_failure(index, error.into(), options).is_break() {
                        break;
                    }
                }
            }
        }
        outcome
    }

    /// Validates `message`, and returns it as it will be stored.
    #[inline]
    fn validate_message(&self, message: &Envelope) -> Result<Envelope> {
        let properties = message.properties();
        self.limits.check_message_size(properties.as_bytes().len(), message.body().len() as u64)?;
        if message.has_no_control_properties() {
            return Ok(message.clone());
        }
        validate_control_headers(message)?;
        self.validate_user_id(message)?;
        self.validate_delay(message)?;
        self.validate_original_route(message)?;
        let message = sanitize_headers(message, self.resolve_delivery_time(message)?)?;
        if properties.reply_to() != Some(argument::DIRECT_REPLY_TO.as_bytes()) {
            return Ok(message);
        }
        let reply_queue = self.reply_queue.ok_or(PublishError::NoReplyConsumer)?;
        Ok(message.with_edited_properties(|properties| properties.reply_to = Some(reply_queue.into()))?)
    }

    fn validate_user_id(&self, message: &Envelope) -> Result<(), PublishError> {
        let principal = self.authorizer.principal;
        if let Some(user_id) = message.properties().user_id()
            && user_id != principal.name().as_bytes()
            && !self.topology.get_users().has_role(principal, Role::Impersonator)
        {
            return Err(PublishError::UserIdMismatch {
                user_id: user_id.to_vec(),
                user: principal.name().into(),
            });
        }
        Ok(())
    }

    /// An `x-delay` that is not a number is an ordinary header, except on a delayed-message exchange.
    fn validate_delay(&self, message: &Envelope) -> Result<(), PublishError> {
        let is_delayed_exchange = || {
            self.vhost.find_exchange(message.exchange()).is_ok_and(|index| {
                self.vhost.exchanges[index].spec.arguments.get(argument::DELAYED_TYPE).is_some()
            })
        };
        validate_header(message, argument::DELAY, "milliseconds, up to ten years", |value| {
            match value.to_number() {
                Some(millis) => millis <= MAX_MILLIS as f64,
                None => *value == Value::Void || !is_delayed_exchange(),
            }
        })
    }

    /// Returns the milliseconds from `self.now` to a future `x-opt-delivery-time`.
    fn resolve_delivery_time(&self, message: &Envelope) -> Result<Option<u64>, PublishError> {
        let Some(wall_millis) = message.delivery_time_millis() else { return Ok(None) };
        let delay_millis = self.clock.to_broker_time(Timestamp(wall_millis)).0.saturating_sub(self.now.0);
        let expected = "milliseconds since the Unix epoch, up to ten years ahead";
        validate_header(message, argument::DELIVERY_TIME, expected, |_| delay_millis <= MAX_MILLIS)?;
        Ok((delay_millis > 0).then_some(delay_millis))
    }

    /// The publisher needs write access to the exchange that `x-original-route` names, and to its routing key.
    fn validate_original_route(&self, message: &Envelope) -> Result<()> {
        let expected = "[exchange, routing key], on a message to the default exchange";
        validate_header(message, argument::ORIGINAL_ROUTE, expected, |_| {
            message.exchange().is_empty() && find_original_route(message).is_some()
        })?;
        if let Some(route) = find_original_route(message) {
            let exchange = String::from_utf8_lossy(route.exchange.as_bytes());
            self.authorizer.check_access(AccessKind::Write, Entity::Exchange, &exchange)?;
            if let Some(index) = self.vhost.get_exchange_index(&route.exchange) {
                let spec = &self.vhost.exchanges[index].spec;
                self.authorizer.check_topic_access(TopicAccess::Write, spec, route.routing_key.as_bytes())?;
            }
        }
        Ok(())
    }

    #[inline]
    fn resolve_exchange(&self, message: &Envelope) -> Result<ExchangeIndex> {
        let index = match self.vhost.find_exchange(message.exchange()) {
            Ok(index) => index,
            Err(not_found) => {
                // As in RabbitMQ, a missing permission takes precedence over a missing exchange.
                let name = String::from_utf8_lossy(message.exchange());
                self.authorizer.check_access(AccessKind::Write, Entity::Exchange, &name)?;
                return Err(not_found.into());
            }
        };
        let spec = &self.vhost.exchanges[index].spec;
        if self.permitted_exchange.get() != Some(index) {
            self.authorizer.check_access(AccessKind::Write, Entity::Exchange, &spec.name)?;
            self.permitted_exchange.set(Some(index));
        }
        if spec.internal {
            let exchange = spec.name.clone();
            return Err(PublishError::InternalExchange { exchange, vhost: self.vhost.name.clone() }.into());
        }
        if self.authorizer.find_topic_grant(spec).is_some() {
            self.authorize_topic_keys(spec, message)?;
        }
        Ok(index)
    }

    /// Checks the routing key, and each key in `CC` and `BCC`.
    #[inline(never)]
    fn authorize_topic_keys(&self, exchange: &ExchangeSpec, message: &Envelope) -> Result<()> {
        self.authorizer.check_topic_access(TopicAccess::Write, exchange, message.routing_key())?;
        if !message.has_no_control_properties() {
            for key in list_extra_keys(message) {
                self.authorizer.check_topic_access(TopicAccess::Write, exchange, key.as_bytes())?;
            }
        }
        Ok(())
    }
}
