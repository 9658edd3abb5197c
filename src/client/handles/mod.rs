//! The public types. They delegate to the driver, and keep their channel or connection open through
//! the reference-counted owners in [`owner`].

mod admin;
mod canceller;
mod channel;
mod connection;
mod consumer;
mod delivery;
mod owner;
mod receipt;
mod request;
mod subscription;

pub use admin::Admin;
pub use canceller::Canceller;
pub use channel::Channel;
pub use connection::Connection;
pub use consumer::Consumer;
pub use delivery::Delivery;
pub use receipt::Receipt;
pub use subscription::Subscription;
