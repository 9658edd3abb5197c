//! Opens a shovel's ends, and declares what they need.

use std::sync::Arc;
use std::time::Instant;

use super::control::WorkerControl;
use super::end::{Client, Destination, End, Source};
use super::local::LocalEnd;
use super::remote::RemoteEnd;
use super::stream_position::{StreamPosition, build_position_name};
use crate::amqp::client::AmqpUri;
use crate::broker::{Core, LoginOrigin, Principal, Shovel};
use crate::model::{
    BindingSpec, ConsumeSpec, DeleteAfter, Error, LocalTarget, QueueSpec, Result, ShovelOrigin, ShovelQueue,
    ShovelTarget, ShovelUri, Table, UrlParts, argument,
};
use crate::store::GUEST;

/// Why a shovel has stopped, as its status reports it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Failure(String);

/// A connected end, with the redacted URI that identifies it in a [`Failure`].
pub(super) struct Connected<'a, T: ?Sized> {
    pub end: Box<T>,
    pub label: EndLabel<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct EndLabel<'a> {
    role: &'static str,
    pub uri: &'a str,
}

impl EndLabel<'_> {
    pub fn to_failure(self, error: Error) -> Failure {
        Failure(format!("{} {}: {error}", self.role, self.uri))
    }
}

pub(super) struct Connector<'a> {
    pub core: &'a Core,
    pub vhost: &'a str,
    pub shovel: &'a Shovel,
    pub control: &'a Arc<WorkerControl>,
    pub position: &'a StreamPosition,
}

impl<'a> Connector<'a> {
    pub fn open_destination(&self) -> Result<Connected<'a, dyn Destination>, Failure> {
        let config = &self.shovel.config.destination;
        let Connected { mut end, label } = self.open_first("destination", &config.uris)?;
        let checked = match (&config.queue, config.exchange.as_deref()) {
            (Some(queue), _) => declare_missing_queue(&mut *end, queue).map(drop),
            (None, None | Some("")) => Ok(()),
            (None, Some(exchange)) => end.check_exchange(exchange),
        };
        // Mandatory for a queue, which would otherwise lose every message after its deletion.
        checked
            .and_then(|()| end.start_publisher(config.queue.is_some()))
            .map_err(|error| label.to_failure(error))?;
        Ok(Connected { end, label })
    }

    /// `remaining` is the count of `src-delete-after`, which the first connection sets.
    pub fn open_source(&self, remaining: &mut Option<u64>) -> Result<Connected<'a, dyn Source>, Failure> {
        let Connected { mut end, label } = self.open_first("source", &self.shovel.config.source.uris)?;
        match self.start_source(&mut *end, remaining) {
            Ok(()) => Ok(Connected { end, label }),
            // AMQP does not report a queue's type. This is no stream: its messages had the offsets of another.
            Err(Error::Invalid(reason))
                if self.position.is_known() && reason.contains(argument::STREAM_OFFSET) =>
            {
                drop(end);
                self.position.clear();
                self.open_source(remaining)
            }
            Err(error) => Err(label.to_failure(error)),
        }
    }

    fn start_source(&self, source: &mut dyn Source, remaining: &mut Option<u64>) -> Result<()> {
        let config = &self.shovel.config.source;
        let (queue, ready_count) = match &config.origin {
            ShovelOrigin::Queue(queue) => (queue.name.clone(), declare_missing_queue(source, queue)?),
            ShovelOrigin::Exchange { name, binding_key } => {
                let queue = source.declare_queue(QueueSpec {
                    durable: false,
                    exclusive: true,
                    ..QueueSpec::new("")
                })?;
                source.bind_queue(BindingSpec::queue(&queue, name).key(binding_key))?;
                (queue, None)
            }
        };
        if ready_count.is_none() {
            // The position was that in a deleted queue.
            self.position.clear();
        }
        *remaining = remaining.or(match config.delete_after {
            DeleteAfter::Never => None,
            DeleteAfter::QueueLength => Some(ready_count.unwrap_or(0)),
            DeleteAfter::Count(count) => Some(count),
        });
        if *remaining == Some(0) {
            return Ok(());
        }
        let prefetch = remaining.unwrap_or(u64::MAX).min(config.prefetch.into()) as u32;
        let arguments = self.build_consumer_arguments(source, &queue)?;
        let consumer = ConsumeSpec::new(queue).tag(&config.consumer_tag).prefetch(prefetch);
        let requested_at = Instant::now();
        source.start_consumer(ConsumeSpec { arguments, ..consumer })?;
        self.position.record_start(requested_at);
        Ok(())
    }

    /// Returns `src-consumer-args`, with what makes a stream continue at the first unconfirmed message.
    fn build_consumer_arguments(&self, source: &dyn Source, queue: &str) -> Result<Table> {
        let config = &self.shovel.config.source;
        let mut arguments = config.consumer_arguments.clone();
        // A remote stream gets no name, because equal shovels on several brokers would share it.
        if config.delete_after == DeleteAfter::Never && source.is_local_stream(queue)? {
            if arguments.get(argument::STREAM_CONSUMER_NAME).is_none() {
                arguments
                    .insert(argument::STREAM_CONSUMER_NAME, build_position_name(self.vhost, self.shovel));
            }
        } else if let Some(offset) = self.position.get_resume_offset(&arguments) {
            arguments.insert(argument::STREAM_OFFSET, offset.to_value());
        }
        Ok(arguments)
    }

    /// Tries `uris` in order.
    fn open_first(
        &self,
        role: &'static str,
        uris: &'a [ShovelUri],
    ) -> Result<Connected<'a, dyn Client>, Failure> {
        let mut reasons = Vec::new();
        for uri in uris {
            let label = EndLabel { role, uri: &uri.redacted };
            match self.open_client(&uri.target) {
                Ok(end) => return Ok(Connected { end, label }),
                Err(error) => reasons.push(label.to_failure(error).0),
            }
        }
        Err(Failure(reasons.join("; ")))
    }

    fn open_client(&self, target: &ShovelTarget) -> Result<Box<dyn Client>> {
        let name = format!("Shovel {}", self.shovel.spec.name);
        Ok(match target {
            ShovelTarget::Remote(parts) => {
                Box::new(RemoteEnd::open(&self.authorize_uri(parts)?, &name, &self.control.interrupter)?)
            }
            ShovelTarget::Local(target) => Box::new(LocalEnd::open(
                self.core,
                &self.log_in(target)?,
                &target.vhost,
                &name,
                self.control,
            )?),
        })
    }

    /// Only an administrator's shovel may use the identity of the broker's host: its private keys, and the loopback
    /// address that `guest` requires.
    fn authorize_uri(&self, parts: &UrlParts) -> Result<AmqpUri> {
        let mut uri = AmqpUri::from_parts(parts.clone())?;
        if !self.is_owner_administrator() {
            if uri.options.identity.is_some() {
                return Err(Error::AccessRefused(
                    "only an administrator may use certfile and keyfile".into(),
                ));
            }
            // In a PLAIN response, a NUL ends the name.
            uri.allows_loopback = uri.url.user.split('\0').next() != Some(GUEST);
        }
        Ok(uri)
    }

    /// Only an administrator's shovel may omit another user's password, or log in as `guest` with its password.
    fn log_in(&self, target: &LocalTarget) -> Result<Principal> {
        let Some(user) = &target.user else { return Ok(self.get_owner()) };
        let is_administrator = self.is_owner_administrator();
        if let Some(password) = &target.password {
            let origin = LoginOrigin::Shovel { is_local: is_administrator };
            return Ok(self.core.log_in(user, password, origin)?);
        }
        let principal = Principal::for_stored_user(Some(user));
        if principal != self.get_owner() && !is_administrator {
            return Err(Error::LoginRefused(format!("the URI has no password for user {user:?}")));
        }
        Ok(principal)
    }

    fn get_owner(&self) -> Principal {
        Principal::for_stored_user(self.shovel.spec.user.as_deref())
    }

    fn is_owner_administrator(&self) -> bool {
        self.core.create_admin(&self.get_owner()).check_administrator().is_ok()
    }
}

/// Returns the number of ready messages, or `None` if the queue was missing. An existing queue is used with whatever
/// arguments it has.
fn declare_missing_queue(end: &mut dyn End, queue: &ShovelQueue) -> Result<Option<u64>> {
    match end.count_messages(&queue.name) {
        Err(Error::NotFound { .. }) if !queue.is_predeclared => {
            let spec = QueueSpec {
                durable: true,
                arguments: queue.arguments.clone(),
                ..QueueSpec::new(&queue.name)
            };
            end.declare_queue(spec).map(|_| None)
        }
        result => result.map(Some),
    }
}
