//! Connections inside the broker's process. Requests and responses are passed without serialization,
//! and no thread is started: the broker's workers do the work.

use std::sync::Arc;

use super::command::build_command;
use super::credit::PublishCredit;
use super::encoder::{CONNECTION_OPTIONS, NativeEncoder, RequestContext};
use super::sink::{NativeSink, Peer};
use crate::broker::{ClientInfo, Command, Connection, Core, Operation, Principal};
use crate::memory::MemoryBudget;
use crate::model::{Result, Table};
use crate::net::Mailbox;
use crate::wire::Request;

/// The client's publish credit and its blocking calls bound the mailbox. No method blocks.
pub(crate) struct InProcessConnection(Mailbox<Connection<NativeEncoder>>);

impl InProcessConnection {
    /// Opens a connection that has every permission, and whose responses go to `peer`.
    pub fn open(core: &Arc<Core>, vhost: &str, properties: Table, peer: impl Peer + 'static) -> Result<Self> {
        let mailbox = Mailbox::new(core.workers(), core.blocking_pool(), &MemoryBudget::unlimited());
        let sink = Arc::new(NativeSink::new(peer, mailbox.waker()));
        let client = ClientInfo { protocol: "embedded", peer: None, local: None, tls: false, properties };
        let principal = Principal::Embedded;
        let session = core.open_session(&principal, vhost, client, sink.clone())?;
        let encoder = NativeEncoder::new(sink, core.create_admin(&principal), PublishCredit::default());
        mailbox.start(Connection::new(session, encoder, CONNECTION_OPTIONS));
        Ok(Self(mailbox))
    }

    pub fn submit_requests(&self, requests: Vec<Request>) {
        // Collected first, so that envelopes are not parsed under the mailbox's lock.
        let commands: Vec<_> = requests.into_iter().map(|request| (build_command(request), 0)).collect();
        self.0.push(commands);
    }

    /// Makes a worker call [`Peer::poll_requests`] after the requests that are already submitted.
    pub fn schedule_poll(&self) {
        let context = RequestContext::Other { id: 0 };
        self.0.push([(
            Command { channel: 0, context, may_reply: false, operation: Operation::PollRequests },
            0,
        )]);
    }

    /// Ends the connection soon, and discards its unprocessed requests.
    pub fn close(&self) {
        self.0.waker().stop();
    }
}
