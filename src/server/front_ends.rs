//! The front end that serves each kind of listener.

use std::sync::Arc;

use super::endpoint::Endpoint;
use crate::broker::Core;
use crate::model::Error;
use crate::net::{ListenerInfo, SocketConnection};
use crate::{amqp, native};

/// Serves a client of `endpoint`, on its reader thread.
#[cfg_attr(not(feature = "http"), expect(unused_variables, reason = "only HTTP reports the listeners"))]
pub(super) fn serve_client(
    core: &Arc<Core>,
    endpoint: Endpoint,
    listeners: &[ListenerInfo],
    connection: SocketConnection,
) {
    match endpoint {
        Endpoint::Native | Endpoint::NativeTls => native::serve(core, connection),
        Endpoint::Amqp | Endpoint::AmqpTls => amqp::serve(core, connection),
        #[cfg(feature = "http")]
        Endpoint::Http | Endpoint::HttpTls => crate::http::serve(core, listeners, connection),
        #[cfg(feature = "http")]
        Endpoint::Metrics => crate::http::serve_metrics(core, connection),
        _ => {}
    }
}

/// Returns the function that encodes why a connection to `endpoint` is rejected. Returns `None` if this build
/// lacks the front end.
pub(super) fn get_rejection_encoder(endpoint: Endpoint) -> Option<fn(&Error) -> Vec<u8>> {
    match endpoint {
        Endpoint::Native | Endpoint::NativeTls => Some(native::encode_rejection),
        Endpoint::Amqp | Endpoint::AmqpTls => Some(amqp::encode_rejection),
        #[cfg(feature = "http")]
        Endpoint::Http | Endpoint::HttpTls | Endpoint::Metrics => {
            Some(|error| crate::http::encode_rejection(&error.to_string()))
        }
        #[cfg(not(feature = "http"))]
        Endpoint::Http | Endpoint::HttpTls | Endpoint::Metrics => None,
        // It always uses TLS, so a rejection only closes the socket.
        Endpoint::Cluster => Some(|_| Vec::new()),
    }
}
