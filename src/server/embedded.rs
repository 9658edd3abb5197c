//! The embedded transport, which connects the client to the native front end in this process.
//!
//! Requests and responses are passed as values, without encoding. No thread is started: the
//! broker's workers poll the client's requests and pass it the responses.

use std::mem;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::broker::Core;
use crate::client::{AfterDisconnect, ConnectOptions, Connection, ConnectionInner, Transport};
use crate::model::{Error, Result};
use crate::native::{self, InProcessConnection, Peer};
use crate::wire::{Request, Response};

/// Opens a connection that has all permissions.
pub(super) fn connect(core: &Arc<Core>, options: ConnectOptions) -> Result<Connection> {
    let vhost = options.vhost.clone();
    let properties = options.build_client_properties();
    let client = ConnectionInner::new(options, &vhost);
    let peer = EmbeddedPeer {
        client: Arc::downgrade(&client),
        responses: Mutex::default(),
        flush_lock: Mutex::new(()),
    };
    let transport = EmbeddedTransport(InProcessConnection::open(core, &vhost, properties, peer)?);
    client.apply_welcome(native::build_welcome(core.limits()));
    client.attach_transport(Arc::new(transport))?;
    Ok(Connection::new(client))
}

/// Carries requests from the client to the broker.
struct EmbeddedTransport(InProcessConnection);

impl Transport for EmbeddedTransport {
    fn send(&self, requests: Vec<Request>) {
        self.0.submit_requests(requests);
    }

    fn schedule_flush(&self) {
        self.0.schedule_poll();
    }

    fn disconnect(&self) {
        self.0.close();
    }
}

/// Carries responses from the broker to the client. It applies no backpressure: only a consumer's
/// prefetch, if it has one, bounds what the client buffers.
struct EmbeddedPeer {
    /// Weak, because the client owns the transport, which owns this peer.
    client: Weak<ConnectionInner>,
    /// Buffered until `flush`, which the broker calls after releasing its locks.
    responses: Mutex<Vec<Response>>,
    /// Serializes flushes, so that the client receives responses in order.
    flush_lock: Mutex<()>,
}

impl Peer for EmbeddedPeer {
    fn send(&self, response: Response) {
        self.responses.lock().push(response);
    }

    fn flush(&self) {
        let _flush_guard = self.flush_lock.lock();
        let responses = mem::take(&mut *self.responses.lock());
        if !responses.is_empty()
            && let Some(client) = self.client.upgrade()
            && let Err(cause) = client.handle_responses(responses)
        {
            client.handle_disconnect(&cause, AfterDisconnect::Close);
        }
    }

    fn poll_requests(&self) {
        if let Some(client) = self.client.upgrade() {
            client.run_scheduled_flush();
        }
    }

    fn has_capacity(&self) -> bool {
        true
    }

    fn has_reply_capacity(&self) -> bool {
        true
    }

    fn close(&self) {
        self.flush();
        if let Some(client) = self.client.upgrade() {
            client.handle_disconnect(&Error::Closed("the broker has stopped".into()), AfterDisconnect::Close);
        }
    }
}
