//! The binary under kills, overload and system faults. `docs/reliability.md` describes the long runs.

#![cfg(all(feature = "cli", target_os = "linux"))]

#[allow(dead_code, unused_imports, reason = "these tests need only part of it")]
#[path = "../amqp/client.rs"]
mod amqp;
#[allow(dead_code, reason = "these tests need only part of it")]
#[path = "../http/client.rs"]
mod http;
#[path = "../support/mod.rs"]
mod support;

mod error_texts;
mod exhaustion;
mod fixture;
mod http_memory;
mod indexes;
mod kills;
mod limits;
mod memory;
mod output;
mod overload;
mod soak;
mod system_faults;
