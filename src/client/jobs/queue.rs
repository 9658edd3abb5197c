//! The typed handle to a queue, and the builder of its workers.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::job::{Job, JobError, run_typed_job};
use crate::client::handles::{Channel, Connection, Receipt};
use crate::client::worker::Worker;
use crate::model::{Backoff, ConsumeSpec, Error, Message, QueueSpec, Result, Value, argument};

// These are part of each declaration. A change would conflict with the queues that already exist.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);
const DELIVERY_LIMIT: u32 = 20;

/// Bounds the receipts that [`JobQueue::enqueue_all`] retains.
const MAX_UNCONFIRMED_JOBS: usize = 16 * 1024;

/// A queue of jobs of type `T`, which are stored as JSON. Clones share a channel.
///
/// ```
/// use std::time::Duration;
///
/// use hutchmq::{Broker, Job, JobQueue};
///
/// let broker = Broker::temporary()?;
/// let photos = JobQueue::<u32>::declare(&broker.connect()?, "photos")?;
/// photos.enqueue(&42)?;
///
/// let (sender, resized) = std::sync::mpsc::channel();
/// let worker = photos.worker().concurrency(4).start(move |job: &Job<u32>| sender.send(*job.payload()))?;
/// assert_eq!(resized.recv(), Ok(42));
/// worker.shutdown(Duration::from_secs(30))?;
/// # Ok::<(), hutchmq::Error>(())
/// ```
pub struct JobQueue<T> {
    connection: Connection,
    channel: Channel,
    name: String,
    payload_type: PhantomData<fn(T) -> T>,
}

impl<T> JobQueue<T> {
    /// Declares the durable queues `name` and `name.failed`, and blocks until both exist.
    ///
    /// A failed job is retried up to 20 times, after delays that double from a second to an hour. It then
    /// moves to `name.failed`.
    pub fn declare(connection: &Connection, name: &str) -> Result<Self> {
        Self::declare_with(connection, name, |spec| spec)
    }

    /// As [`declare`](Self::declare), but `configure` changes or adds to the queue's default settings.
    /// If it names another dead-letter target, `name.failed` is not declared.
    pub fn declare_with(
        connection: &Connection,
        name: &str,
        configure: impl FnOnce(QueueSpec) -> QueueSpec,
    ) -> Result<Self> {
        if name.is_empty() {
            return Err(Error::Invalid("the name of a job queue must not be empty".into()));
        }
        let failed_queue = format!("{name}.failed");
        let backoff = Backoff::new(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
        let spec =
            configure(QueueSpec::new(name).retry(backoff).delivery_limit(DELIVERY_LIMIT, &failed_queue));
        let get_text = |argument_name| spec.arguments.get(argument_name).and_then(Value::as_str);
        let uses_failed_queue = get_text(argument::DEAD_LETTER_EXCHANGE) == Some("")
            && get_text(argument::DEAD_LETTER_ROUTING_KEY) == Some(&failed_queue);

        let channel = connection.open_channel()?;
        let name = channel.declare_queue(spec)?.name;
        if uses_failed_queue {
            match channel.declare_queue(QueueSpec::new(failed_queue)) {
                // The application may have declared it with its own settings, such as a time to live.
                Ok(_) | Err(Error::Conflict { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self { connection: connection.clone(), channel, name, payload_type: PhantomData })
    }

    /// Returns a handle to an existing queue, whatever its settings. It needs no configure permission.
    pub fn open(connection: &Connection, name: &str) -> Result<Self> {
        let channel = connection.open_channel()?;
        let name = channel.queue(name)?.name;
        Ok(Self { connection: connection.clone(), channel, name, payload_type: PhantomData })
    }

    /// Returns a builder for a worker that runs this queue's jobs. Does not block.
    pub fn worker(&self) -> WorkerBuilder<T> {
        WorkerBuilder { queue: self.clone(), concurrency: 1 }
    }
}

impl<T: Serialize> JobQueue<T> {
    /// Adds a job. Blocks as [`Channel::publish`] does: `Ok` means that the job is on disk.
    pub fn enqueue(&self, payload: &T) -> Result<()> {
        self.enqueue_with(payload, |message| message)
    }

    /// As [`enqueue`](Self::enqueue), but `configure` sets properties such as a delay, an id or a priority.
    pub fn enqueue_with(&self, payload: &T, configure: impl FnOnce(Message) -> Message) -> Result<()> {
        self.channel.publish("", &self.name, configure(encode_job(payload)?))
    }

    /// Adds many jobs in order, which share their fsyncs. Blocks until all are on disk. It is not
    /// atomic: after an error, any of them may be stored.
    pub fn enqueue_all(&self, payloads: impl IntoIterator<Item = impl Borrow<T>>) -> Result<()> {
        // `wait_for_confirms` would mix these outcomes with those of other threads on the channel.
        let mut receipts = VecDeque::<Receipt>::new();
        for payload in payloads {
            if receipts.len() == MAX_UNCONFIRMED_JOBS
                && let Some(oldest) = receipts.pop_front()
            {
                oldest.wait()?;
            }
            receipts.push_back(self.channel.start_publish("", &self.name, encode_job(payload.borrow())?)?);
        }
        receipts.iter().try_for_each(Receipt::wait)
    }
}

fn encode_job<T: Serialize>(payload: &T) -> Result<Message> {
    let body = serde_json::to_vec(payload)
        .map_err(|error| Error::Invalid(format!("cannot serialize the payload as JSON: {error}")))?;
    Ok(Message::new(body).content_type("application/json"))
}

impl<T> Clone for JobQueue<T> {
    fn clone(&self) -> Self {
        Self {
            connection: self.connection.clone(),
            channel: self.channel.clone(),
            name: self.name.clone(),
            payload_type: PhantomData,
        }
    }
}

impl<T> fmt::Debug for JobQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobQueue").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The settings of a [`Worker`], from [`JobQueue::worker`].
#[derive(Debug)]
#[must_use = "a worker runs only after `start`"]
pub struct WorkerBuilder<T> {
    queue: JobQueue<T>,
    concurrency: usize,
}

impl<T: DeserializeOwned> WorkerBuilder<T> {
    /// Sets how many jobs run at once, each on its own thread: from 1, the default, to 10,000.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Starts passing jobs to `handler`. Blocks until the broker has registered the worker's consumer.
    ///
    /// `Ok` from the handler acks the job. An error or a panic retries it, unless a [`JobError`] specifies
    /// otherwise. A payload that does not parse is dead-lettered with the reason. A failed job without a
    /// dead-letter target is held in its queue.
    pub fn start<E: Into<JobError>>(
        self,
        handler: impl Fn(&Job<'_, T>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<Worker> {
        let spec = ConsumeSpec::new(&self.queue.name);
        Worker::start(&self.queue.connection, spec, self.concurrency, move |delivery, worker| {
            run_typed_job(delivery, worker, &handler)
        })
    }
}
