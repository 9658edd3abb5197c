//! Publishes without waiting for earlier confirms, and resends the unconfirmed messages after a lost connection.
//!
//! It opens each new connection itself. The client's own reconnection would send later messages before the resent ones.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::cli::failure::{Context, Result};
use crate::cli::options::Options;
use crate::cli::output::{self, format_count};
use crate::{Channel, Error, Message, Receipt, Text};

const MAX_UNCONFIRMED: usize = 16 * 1024;
/// Limits the bodies that are kept for a resend.
const MAX_RETAINED_BYTES: usize = 16 * 1024 * 1024;
const RECONNECT_DELAY: Duration = Duration::from_millis(100);

/// Where the messages go, and what they have in common.
pub struct PublishSettings {
    pub exchange: String,
    pub routing_key: String,
    /// The properties of every message.
    pub template: Message,
    pub allows_unroutable: bool,
    pub reconnects: bool,
}

pub struct Pipeline<'a> {
    options: &'a Options,
    settings: PublishSettings,
    channel: Channel,
    unconfirmed: VecDeque<PendingMessage>,
    /// The size of the bodies in `unconfirmed`.
    retained_bytes: usize,
    pub confirmed_count: u64,
    /// The confirmed messages that their queues dropped as duplicates.
    pub duplicate_count: u64,
    /// When the first connection since the latest confirm was lost.
    interrupted_at: Option<Instant>,
}

struct PendingMessage {
    /// `None` for a message that is not a line of the input.
    line_number: Option<u64>,
    receipt: Receipt,
    /// Empty unless the pipeline reconnects.
    body: Bytes,
    /// The id that was generated for the first attempt. Set when the message is resent.
    generated_id: Option<Text>,
}

impl PendingMessage {
    /// Whether no confirm can arrive any more. A confirm that has only timed out still can.
    fn is_interrupted(&self) -> bool {
        matches!(self.receipt.try_wait(), Some(Err(Error::OutcomeUnknown(_))))
    }
}

impl<'a> Pipeline<'a> {
    pub fn open(options: &'a Options, settings: PublishSettings) -> Result<Self> {
        let channel = open_channel(options, &settings)?;
        Ok(Self {
            options,
            settings,
            channel,
            unconfirmed: VecDeque::new(),
            retained_bytes: 0,
            confirmed_count: 0,
            duplicate_count: 0,
            interrupted_at: None,
        })
    }

    pub fn publish(&mut self, line_number: Option<u64>, body: Bytes) -> Result<()> {
        let retained_body = if self.settings.reconnects { body.clone() } else { Bytes::new() };
        self.settings.template.body = body;
        let receipt = loop {
            let PublishSettings { exchange, routing_key, template, reconnects, .. } = &self.settings;
            match self.channel.start_publish(exchange, routing_key, template) {
                Err(cause @ Error::Closed(_)) if *reconnects => {
                    add_line_number(self.reconnect(cause), line_number)?
                }
                result => break add_line_number(result, line_number)?,
            }
        };
        self.retained_bytes += retained_body.len();
        self.unconfirmed.push_back(PendingMessage {
            line_number,
            receipt,
            body: retained_body,
            generated_id: None,
        });
        // Receipts are examined in bulk, because polling one for each message costs a system call.
        if self.unconfirmed.len() >= MAX_UNCONFIRMED || self.retained_bytes >= MAX_RETAINED_BYTES {
            self.wait_for_confirms(self.unconfirmed.len() / 2)?;
        }
        Ok(())
    }

    /// Waits for the oldest receipts until at most `max_pending` remain, and returns the first failure.
    pub fn wait_for_confirms(&mut self, max_pending: usize) -> Result<()> {
        let mut first_failure = Ok(());
        while self.unconfirmed.len() > max_pending {
            let outcome = self.wait_for_oldest();
            let Some(oldest) = self.pop_oldest() else { break };
            match outcome {
                Ok(Ok(())) => self.record_confirm(&oldest),
                Ok(rejection) => {
                    first_failure = first_failure.and(add_line_number(rejection, oldest.line_number))
                }
                Err(error) => {
                    // The broker is unreachable or unresponsive, so each further wait could take the full timeout.
                    self.unconfirmed.clear();
                    self.retained_bytes = 0;
                    return first_failure.and(add_line_number(Err(error), oldest.line_number));
                }
            }
        }
        first_failure
    }

    /// Returns the broker's outcome for the oldest message. The outer error means that it is unknown.
    fn wait_for_oldest(&mut self) -> crate::Result<crate::Result<()>> {
        loop {
            match self.unconfirmed[0].receipt.wait() {
                Err(cause @ Error::OutcomeUnknown(_)) => {
                    if !self.settings.reconnects || !self.unconfirmed[0].is_interrupted() {
                        return Err(cause);
                    }
                    self.reconnect(cause)?;
                }
                outcome => return Ok(outcome),
            }
        }
    }

    fn pop_oldest(&mut self) -> Option<PendingMessage> {
        self.unconfirmed.pop_front().inspect(|oldest| self.retained_bytes -= oldest.body.len())
    }

    fn record_confirm(&mut self, message: &PendingMessage) {
        self.confirmed_count += 1;
        self.duplicate_count += u64::from(message.receipt.is_duplicate());
        self.interrupted_at = None;
    }

    /// Retries until `--timeout` has elapsed without a confirm.
    fn reconnect(&mut self, mut cause: Error) -> crate::Result<()> {
        // Confirms since the previous reconnection restart the timeout.
        while self.unconfirmed.front().is_some_and(|oldest| oldest.receipt.try_wait() == Some(Ok(())))
            && let Some(confirmed) = self.pop_oldest()
        {
            self.record_confirm(&confirmed);
        }
        let interrupted_at = *self.interrupted_at.get_or_insert_with(Instant::now);
        if interrupted_at.elapsed() < self.options.timeout {
            output::print_diagnostic(format!("reconnecting: {cause}"));
        }
        while interrupted_at.elapsed() < self.options.timeout {
            match self.resend_on_new_connection() {
                Err(error @ (Error::Io(_) | Error::Closed(_) | Error::Timeout(_))) => cause = error,
                result => return result,
            }
            thread::sleep(RECONNECT_DELAY);
        }
        Err(cause)
    }

    fn resend_on_new_connection(&mut self) -> crate::Result<()> {
        // Dropping the old channel closes its connection, after which each of its receipts has an outcome.
        self.channel = open_channel(self.options, &self.settings)?;
        let PublishSettings { exchange, routing_key, template, .. } = &self.settings;
        let mut message = template.clone();
        let mut resent_count = 0;
        for pending in self.unconfirmed.iter_mut().filter(|pending| pending.is_interrupted()) {
            if let Some(id) = pending.receipt.generated_id() {
                pending.generated_id = Some(id.into());
            }
            message.body = pending.body.clone();
            message.properties.message_id =
                pending.generated_id.clone().or(template.properties.message_id.clone());
            pending.receipt = self.channel.start_publish(exchange, routing_key, &message)?;
            resent_count += 1;
        }
        output::print_diagnostic(format!(
            "reconnected, and resent {}",
            format_count(resent_count, "message")
        ));
        Ok(())
    }
}

fn open_channel(options: &Options, settings: &PublishSettings) -> crate::Result<Channel> {
    let channel = options.connect_options().no_reconnect().open(&options.url())?.open_channel()?;
    Ok(if settings.allows_unroutable { channel.allow_unroutable() } else { channel })
}

fn add_line_number<T>(result: crate::Result<T>, line_number: Option<u64>) -> Result<T> {
    match line_number {
        Some(line_number) => result.context(|| format!("line {line_number}")),
        None => Ok(result?),
    }
}
