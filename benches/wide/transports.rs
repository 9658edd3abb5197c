//! Benchmarks of TLS connections, and of the command line in a pipe.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use hutchmq::{ConnectOptions, QueueSpec};

use crate::fixture::{
    Fixture, QUEUE, Rate, Result, assert_empty, build_kibibyte_message, create_order_check, drain_queue,
    measure_rate, publish_messages, run_concurrently,
};
use crate::support::create_command;

pub fn measure_tls(count: u64) -> Result<Vec<Rate>> {
    let dir = tempfile::tempdir()?;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let cert = dir.path().join("cert.pem");
    let key = dir.path().join("key.pem");
    fs::write(&cert, identity.cert.pem())?;
    fs::write(&key, identity.signing_key.serialize_pem())?;
    let cert_flag = format!("--tls-cert={}", cert.display());
    let key_flag = format!("--tls-key={}", key.display());
    let fixture =
        Fixture::start_with(QueueSpec::new(QUEUE), &["--tls-listen=127.0.0.1:0", &cert_flag, &key_flag])?;
    let url = format!("hutchs://{}/", fixture.server.address("native-tls"));
    let connect = || ConnectOptions::new().ca_file(&cert).open(&url)?.open_channel();
    let publisher = connect()?;
    let consumer = connect()?;
    let publish =
        || publish_messages(&publisher, QUEUE, 0..count, |number| build_kibibyte_message(number).transient());
    Ok(vec![measure_rate("messages", count, || {
        run_concurrently(publish, || drain_queue(&consumer, QUEUE, count, create_order_check()))
    })?])
}

pub fn measure_pipes(count: u64) -> Result<Vec<Rate>> {
    let fixture = Fixture::start()?;
    let url = fixture.server.url();
    let mut lines = Vec::new();
    for number in 0..count {
        writeln!(lines, "line {number}")?;
    }
    let publish_lines = || {
        let mut child =
            create_command().args(["publish", "--url", &url, "-q", QUEUE]).stdin(Stdio::piped()).spawn()?;
        let written = child.stdin.take().expect("it is piped").write_all(&lines);
        assert!(child.wait()?.success());
        Ok(written?)
    };
    let publish = measure_rate("lines published", count, publish_lines)?;
    let consume = measure_rate("lines consumed", count, || {
        let output =
            create_command().args(["consume", "--url", &url, QUEUE, "-n", &count.to_string()]).output()?;
        assert!(
            output.status.success() && output.stdout == lines,
            "the consumed lines differ from the published lines"
        );
        assert_empty(&fixture.channel, QUEUE)
    })?;
    publish_lines()?;
    let consume_unbatched = measure_rate("lines consumed without a count", count, || {
        let mut child =
            create_command().args(["consume", "--url", &url, QUEUE]).stdout(Stdio::piped()).spawn()?;
        let mut output = vec![0; lines.len()];
        let read = child.stdout.take().expect("it is piped").read_exact(&mut output);
        assert!(
            child.wait()?.success() && read.is_ok() && output == lines,
            "the consumed lines differ from the published lines"
        );
        assert_empty(&fixture.channel, QUEUE)
    })?;
    Ok(vec![publish, consume, consume_unbatched])
}
