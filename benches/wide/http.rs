//! Benchmarks of the management API's list endpoints. Each rate counts the items that a request scans.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hutchmq::BindingSpec;

use crate::fixture::{Fixture, Rate, Result, format_queue_name};

pub fn measure_lists(queues: u64) -> Result<Vec<Rate>> {
    let fixture = Fixture::start()?;
    fixture
        .import_queues(queues, |number| Some(BindingSpec::queue(format_queue_name(number), "amq.direct")))?;
    let name = "\"name\":";
    let key = "\"routing_key\":";
    // The rate's label, items per request, the path, a field name, and its expected count in the response.
    let requests = [
        ("queues listed", queues, "queues", name, queues + 1),
        ("queues paged", queues, "queues?page=2", name, 100),
        ("queues searched", queues, "queues?page=1&name=queue-1", name, 100),
        ("queues sorted", queues, "queues?page=1&sort=messages", name, 100),
        ("queues summed", queues, "overview", "\"queue_totals\":", 1),
        ("bindings listed", 2 * queues, "bindings", key, 2 * queues + 1),
        ("requests for one queue", 1, "queues/%2F/queue-7", name, 1),
        ("requests for its bindings", 1, "queues/%2F/queue-7/bindings", key, 2),
    ];
    let measure = |(label, item_count, path, field, expected): (_, u64, _, &str, u64)| {
        let started_at = Instant::now();
        let mut response_count = 0;
        while started_at.elapsed() < Duration::from_millis(100) {
            assert_eq!(
                send_get_request(&fixture, path)?.matches(field).count() as u64,
                expected,
                "{field} in {path}"
            );
            response_count += 1;
        }
        Ok(Rate {
            label,
            per_second: (response_count * item_count) as f64 / started_at.elapsed().as_secs_f64(),
        })
    };
    requests.into_iter().map(measure).collect()
}

/// Returns the complete response. It uses HTTP/1.0, because chunked encoding could split a field name.
fn send_get_request(fixture: &Fixture, path: &str) -> Result<String> {
    let address = fixture.server.address("http");
    let login = BASE64_STANDARD.encode("guest:guest");
    let request =
        format!("GET /api/{path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Basic {login}\r\n\r\n");
    let mut socket = TcpStream::connect(address)?;
    let mut response = String::new();
    socket.write_all(request.as_bytes())?;
    socket.read_to_string(&mut response)?;
    Ok(response)
}
