//! Request and reply in one call.

use std::thread;
use std::time::Duration;

use hutchmq::*;

use crate::fixture::{Fixture, assert_error, receive_delivery};
use crate::support::WAIT_TIMEOUT;

test_each_transport!(
    concurrent_requests_receive_their_own_replies,
    late_reply_is_not_taken_for_the_next_request,
    request_without_a_queue_and_reply_without_a_requester_fail_at_once,
);

fn concurrent_requests_receive_their_own_replies(fixture: &Fixture) -> Result<()> {
    let server = fixture.create_jobs_queue(&[])?;
    let replier = server.clone();
    let service = server.consume_with("jobs", move |request| {
        replier.reply(&request, Message::new(request.body().to_ascii_uppercase())).unwrap();
        request.ack().unwrap();
    })?;
    let connection = &fixture.connect()?;
    thread::scope(|scope| {
        for name in ["ann", "bob", "eve"] {
            scope.spawn(move || {
                for index in 0..20 {
                    let body = format!("{name} {index}");
                    let reply = connection.request("", "jobs", Message::new(body.clone()), WAIT_TIMEOUT);
                    assert_eq!(reply.unwrap().body, body.to_uppercase());
                }
            });
        }
    });
    service.cancel()
}

fn late_reply_is_not_taken_for_the_next_request(fixture: &Fixture) -> Result<()> {
    let server = fixture.create_jobs_queue(&[])?;
    let mut requests = server.consume("jobs")?;
    let connection = fixture.connect()?;
    assert_error!(
        connection.request("", "jobs", Message::new("first").transient(), Duration::from_secs(1)),
        Error::Timeout(text) if text.contains("1s waiting for a reply")
    );
    server.reply(&receive_delivery(&mut requests), Message::new("late"))?;
    thread::scope(|scope| {
        let requester = scope.spawn(|| connection.request("", "jobs", Message::new("second"), WAIT_TIMEOUT));
        loop {
            let request = receive_delivery(&mut requests);
            if request.body() == b"second" {
                server.reply(&request, Message::new("timely"))?;
                break;
            }
            request.ack()?;
        }
        assert_eq!(requester.join().unwrap()?.body, "timely");
        Ok(())
    })
}

fn request_without_a_queue_and_reply_without_a_requester_fail_at_once(fixture: &Fixture) -> Result<()> {
    let result = fixture.connect()?.request("", "missing", Message::new("hello"), WAIT_TIMEOUT);
    assert_error!(result, Error::Unroutable { .. });
    let channel = fixture.create_jobs_queue(&["no reply_to"])?;
    let request = channel.get("jobs")?.unwrap();
    assert_error!(channel.reply(&request, Message::new("")), Error::Invalid(text) if text.contains("reply_to"));
    Ok(())
}
