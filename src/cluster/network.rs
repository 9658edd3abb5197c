//! The connections between nodes, behind traits so that tests can simulate the network.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use super::protocol::{Hello, PROTOCOL_VERSION, Reply, Request};
use crate::model::{Error, Result};

/// The time limit for connecting, and for a reply that involves no work.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// Closes a connection from another thread, which wakes its blocked calls.
pub(crate) type Closer = Box<dyn Fn() + Send + Sync>;

pub(crate) trait Network: Send + Sync {
    /// Returns a connection to a node that has proved that it knows the cluster's secret.
    fn connect(&self, address: &str) -> Result<Box<dyn PeerConnection>>;
}

/// An ordered stream of frames in each direction. Dropping it closes it after the frames that were sent.
pub(crate) trait PeerConnection: Send {
    /// Blocks while the peer's buffers are full.
    fn send_frame(&mut self, frame: Bytes) -> Result<()>;
    /// Fails if no byte arrives for `idle_timeout`.
    fn receive_frame(&mut self, idle_timeout: Option<Duration>) -> Result<Bytes>;
    fn create_closer(&self) -> Closer;
}

impl dyn PeerConnection {
    pub fn send(&mut self, message: &impl Message) -> Result<()> {
        self.send_frame(message.encode_to_vec().into())
    }

    pub fn receive<T: Message + Default>(&mut self, idle_timeout: Option<Duration>) -> Result<T> {
        T::decode(self.receive_frame(idle_timeout)?)
            .map_err(|error| Error::Protocol(format!("invalid message from a cluster peer: {error}")))
    }

    /// Sends the `request` that starts a connection, and waits for the reply, which may be a refusal.
    pub fn call(&mut self, request: Request, timeout: Duration) -> Result<Reply> {
        let version = PROTOCOL_VERSION;
        self.send(&Hello {
            min_version: version,
            max_version: version,
            group_id: 0,
            request: Some(request),
        })?;
        self.receive(Some(timeout))
    }

    /// Reads the request that starts a connection. Refuses one that this release does not understand.
    pub fn receive_request(&mut self) -> Result<Request> {
        let Hello { min_version, max_version, group_id, request } = self.receive(Some(REPLY_TIMEOUT))?;
        let is_supported = (min_version..=max_version).contains(&PROTOCOL_VERSION) && group_id == 0;
        if let Some(request) = request.filter(|_| is_supported) {
            return Ok(request);
        }
        let reason = format!(
            "a request for group {group_id} in cluster protocol versions {min_version} to {max_version} is not \
             supported by a node with version {PROTOCOL_VERSION}"
        );
        self.send(&Reply::refuse(&reason))?;
        Err(Error::Protocol(reason))
    }
}
