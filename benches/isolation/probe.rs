//! A confirming publisher in a vhost of its own.

use std::thread;
use std::time::{Duration, Instant};

use hutchmq::{Channel, Connection, Message, Permission, QueueSpec};

use crate::support::Server;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PUBLISH_INTERVAL: Duration = Duration::from_millis(10);

pub struct Probe(Channel);

impl Probe {
    pub fn connect(server: &Server) -> Result<Self> {
        let channel = create_vhost(server, "probe")?.open_channel()?;
        channel.declare_queue(QueueSpec::new("probe").max_length(1))?;
        Ok(Self(channel))
    }

    /// Publishes persistent messages one at a time while `work` runs. Returns the longest wait for a
    /// confirm, and the result of `work`.
    pub fn measure_max_latency<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<(Duration, T)> {
        thread::scope(|scope| {
            let work = scope.spawn(work);
            let mut max_latency = Duration::ZERO;
            while !work.is_finished() {
                let started_at = Instant::now();
                self.0.publish("", "probe", Message::new("probe"))?;
                max_latency = max_latency.max(started_at.elapsed());
                thread::sleep(PUBLISH_INTERVAL);
            }
            Ok((max_latency, work.join().expect("a load does not panic")?))
        })
    }
}

/// Creates the vhost `name`, and connects to it.
pub fn create_vhost(server: &Server, name: &str) -> Result<Connection> {
    let admin = Connection::open(&server.url())?.admin();
    admin.create_vhost(name)?;
    admin.set_permission(Permission::all("guest", name))?;
    Ok(Connection::open(&format!("{}{name}", server.url()))?)
}
