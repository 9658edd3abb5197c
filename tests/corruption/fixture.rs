//! Publishes numbered messages, corrupts the server's files, and reads what remains.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use hutchmq::{Delivery, Message, QueueSpec};

use crate::support::Server;

/// The size of a disk block, which is the unit of data loss.
pub const BLOCK_BYTES: usize = 4096;

pub fn format_body(number: u64) -> String {
    format!("message {number:06} {}", "=".repeat(85))
}

pub fn parse_number(delivery: &Delivery) -> u64 {
    let text = str::from_utf8(delivery.body()).unwrap();
    let number = text.split(' ').nth(1).unwrap().parse().unwrap();
    assert_eq!(text, format_body(number), "a corrupt message was delivered");
    number
}

pub fn list_numbers_except(range: Range<u64>, lost: &[u64]) -> Vec<u64> {
    range.filter(|number| !lost.contains(number)).collect()
}

/// Reads every file under `dir` recursively.
pub fn read_files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => [(path, bytes)].into(),
        Err(_) => read_files(&path),
    };
    paths.flat_map(read).collect()
}

pub fn edit_file(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn find_body_offset(bytes: &[u8], number: u64) -> Option<usize> {
    let body = format_body(number);
    bytes.windows(body.len()).position(|window| window == body.as_bytes())
}

impl Server {
    /// Starts a server whose segments contain about 100 messages each.
    pub fn with_small_segments() -> Self {
        Self::start_with_env(&[], &[("HUTCHMQ_SEGMENT_SIZE", "16 KiB")])
    }

    /// Declares `queue`, publishes `numbers`, and waits for the confirms.
    pub fn publish_numbers(&self, queue: &str, numbers: Range<u64>) {
        let channel = self.open_channel();
        channel.declare_queue(QueueSpec::new(queue)).unwrap();
        let publish = |number| channel.start_publish("", queue, Message::new(format_body(number))).unwrap();
        for receipt in Vec::from_iter(numbers.map(publish)) {
            receipt.wait().unwrap();
        }
    }

    /// Acks the ready messages that satisfy `predicate`, releases the others, and returns the acked
    /// numbers.
    pub fn ack_where(&self, queue: &str, predicate: impl Fn(u64) -> bool) -> Vec<u64> {
        let channel = self.open_channel();
        let ready = channel.queue(queue).unwrap().ready as usize;
        let consumer = channel.consume(hutchmq::ConsumeSpec::new(queue).prefetch(ready as u32 + 1)).unwrap();
        let (acked, released): (Vec<_>, Vec<_>) =
            consumer.take(ready).map(Result::unwrap).partition(|delivery| predicate(parse_number(delivery)));
        let numbers = acked.iter().map(parse_number).collect();
        Delivery::ack_all(acked).unwrap();
        for delivery in released {
            delivery.release().unwrap();
        }
        channel.close().unwrap();
        numbers
    }

    pub fn drain_queue(&self, queue: &str) -> Vec<u64> {
        self.ack_where(queue, |_| true)
    }

    /// Shuts down cleanly, which checkpoints all messages from the journal into segments.
    pub fn stop_cleanly(&mut self) {
        assert!(self.stop().success());
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.data_dir().join(name)
    }

    /// Returns the first file under `dir` that contains message `number`, and the offset of its body.
    pub fn locate_message(&self, dir: &str, number: u64) -> (PathBuf, usize) {
        let mut files = read_files(&self.resolve_path(dir)).into_iter();
        files
            .find_map(|(path, bytes)| Some((path, find_body_offset(&bytes, number)?)))
            .expect("a file contains the message")
    }

    /// Flips one bit in the body of message `number`, in place, and returns the file's path.
    pub fn flip_bit(&self, dir: &str, number: u64) -> PathBuf {
        use std::os::unix::fs::FileExt;

        let (path, offset) = self.locate_message(dir, number);
        let file = fs::File::options().write(true).open(&path).unwrap();
        file.write_all_at(&[b'm' ^ 1], offset as u64).unwrap();
        path
    }

    #[track_caller]
    pub fn assert_unmodified_by<T>(&self, work: impl FnOnce() -> T) -> T {
        // SQLite creates an empty WAL file when it reads a database that has none.
        let files = || {
            let mut files = read_files(&self.data_dir());
            files.entry(self.resolve_path("meta.db-wal")).or_default();
            files
        };
        let before = files();
        let result = work();
        let after = files();
        let changed = before.keys().chain(after.keys()).find(|path| before.get(*path) != after.get(*path));
        assert_eq!(changed, None, "a file was modified");
        result
    }

    #[track_caller]
    pub fn assert_startup_fails(&self, reasons: &[&str]) {
        let serve = || self.run("serve --listen=127.0.0.1:0 --amqp-listen=off --http-listen=off");
        self.assert_unmodified_by(serve).assert_failure(1, reasons);
    }

    /// Asserts that `check` reports `problems` and that `check --repair` resolves them. Restarts the
    /// server, and returns the output of the repair.
    #[track_caller]
    pub fn repair(&mut self, problems: &[&str]) -> String {
        let checked = self.assert_unmodified_by(|| self.run("check"));
        checked.assert_failure(1, &["--repair"]);
        let reported = String::from_utf8(checked.stdout).unwrap();
        let repaired = self.run_ok("check --repair");
        for text in [&reported, &repaired] {
            assert!(
                problems.iter().all(|problem| text.contains(problem)),
                "{problems:?} are not all in:\n{text}"
            );
        }
        self.assert_unmodified_by(|| self.run_ok("check --repair"));
        self.restart();
        repaired
    }

    #[track_caller]
    pub fn assert_quarantined(&self, original: &[u8]) {
        assert!(
            read_files(&self.resolve_path("damaged")).values().any(|bytes| bytes == original),
            "the original file is not in damaged/"
        );
    }
}
