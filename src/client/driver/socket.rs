//! The socket transport: encodes requests into frames.

use std::sync::{Arc, Weak};

use super::inner::ConnectionInner;
use super::transport::Transport;
use crate::net::SocketWriter;
use crate::threads::ThreadPool;
use crate::wire::{Request, frame};

pub(super) struct SocketTransport {
    pub writer: SocketWriter,
    /// One thread. Each flush sends the requests that were queued during the previous write.
    sender_pool: ThreadPool,
    /// Weak, because the connection owns this transport.
    connection: Weak<ConnectionInner>,
}

impl SocketTransport {
    pub fn new(writer: SocketWriter, connection: &Arc<ConnectionInner>) -> Self {
        let sender_pool = ThreadPool::elastic("sender", connection.threads(), 1);
        Self { writer, sender_pool, connection: Arc::downgrade(connection) }
    }
}

impl Transport for SocketTransport {
    fn send(&self, requests: Vec<Request>) {
        self.writer.append_output(|output| {
            for request in requests {
                frame::encode_request(output, request);
            }
        });
        self.writer.flush();
    }

    fn schedule_flush(&self) {
        let Some(connection) = self.connection.upgrade() else { return };
        if self.sender_pool.submit(move || connection.run_scheduled_flush()).is_err() {
            self.disconnect();
        }
    }

    fn disconnect(&self) {
        self.writer.abort();
        self.sender_pool.stop();
    }
}
