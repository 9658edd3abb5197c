//! The `clock` file, which keeps the broker's time continuous across a restart even if the wall clock
//! was corrected. It is always replaced atomically.
//!
//! ```text
//! crc u32 | broker time in ms u64 | broker time minus wall time in ms i64
//! ```

use std::path::Path;
use std::sync::Arc;

use byteorder::{BigEndian, ByteOrder};
use parking_lot::Mutex;

use super::checksum::{verify_checksum, write_checksum};
use super::dir::DataDir;
use super::disk::Disk;
use super::error::{Corruption, IoContext, Result, StoreError};
use super::error_handler::ErrorHandler;
use crate::threads::{BackgroundTask, ClockReading, ThreadPool, Timer, Timestamp};

const CHECKSUM_SALT: u32 = u32::from_be_bytes(*b"HMQC");
const FILE_BYTES: usize = 20;
/// How often an idle broker compares the two clocks. No portable API reports a correction.
const CHECK_INTERVAL_MILLIS: u64 = 1000;
/// The smallest change of the offset that is saved.
const MIN_CORRECTION_MILLIS: u64 = 1000;
/// Bounds how far the broker's time can move backwards if it restarts after a crash with a slow wall clock.
const SAVE_INTERVAL_MILLIS: u64 = 600_000;

/// Keeps the `clock` file up to date.
pub(super) struct ClockSaver {
    dir: Arc<DataDir>,
    error_handler: ErrorHandler,
    timer: Timer,
    last_saved: Mutex<ClockReading>,
    task: BackgroundTask,
}

impl ClockSaver {
    pub fn new(
        dir: &Arc<DataDir>,
        error_handler: &ErrorHandler,
        timer: &Timer,
        pool: &ThreadPool,
    ) -> Arc<Self> {
        let saver = Arc::new(Self {
            dir: Arc::clone(dir),
            error_handler: error_handler.clone(),
            timer: timer.clone(),
            last_saved: Mutex::new(timer.clock().initial_reading()),
            task: BackgroundTask::unbound(timer, pool),
        });
        saver.task.bind(&saver, Self::run);
        saver
    }

    pub fn start(&self) {
        self.task.request();
    }

    pub fn save(&self) -> Result<()> {
        write_clock(&self.dir, self.timer.clock().read())
    }

    /// Saves the clock if the wall clock has been corrected, or `SAVE_INTERVAL_MILLIS` has elapsed.
    pub fn save_if_stale(&self) {
        let mut last_saved = self.last_saved.lock();
        let reading = self.timer.clock().read();
        let is_stale = reading.offset_millis.abs_diff(last_saved.offset_millis) >= MIN_CORRECTION_MILLIS
            || reading.time >= last_saved.time.plus(SAVE_INTERVAL_MILLIS);
        if is_stale && self.error_handler.handle_result(write_clock(&self.dir, reading)) {
            *last_saved = reading;
        }
    }

    fn run(self: &Arc<Self>) {
        self.save_if_stale();
        self.task.request_in(CHECK_INTERVAL_MILLIS);
    }
}

/// Returns the last saved reading. Without a valid one, the broker's time starts at the wall clock.
pub(crate) fn load_clock(disk: &Arc<dyn Disk>, data_dir: &Path) -> ClockReading {
    match read_clock(&DataDir::new(Arc::clone(disk), data_dir)) {
        Ok(reading) => reading.unwrap_or_default(),
        Err(error) => {
            log::warn!("{error}; using the wall clock without a correction");
            ClockReading::default()
        }
    }
}

fn read_clock(dir: &DataDir) -> Result<Option<ClockReading>> {
    let path = dir.clock_path();
    let Some(file) = dir.disk.open(&path).ignore_not_found().with_read_context(&path)? else {
        return Ok(None);
    };
    let mut bytes = [0; FILE_BYTES];
    file.read_range(&path, &mut bytes, 0)?;
    if verify_checksum(CHECKSUM_SALT, &bytes).is_none() {
        return Err(StoreError::corrupt(&path, Corruption::FileChecksum { file_bytes: FILE_BYTES }));
    }
    Ok(Some(ClockReading {
        time: Timestamp(BigEndian::read_u64(&bytes[4..12])),
        offset_millis: BigEndian::read_i64(&bytes[12..20]),
    }))
}

pub(super) fn write_clock(dir: &DataDir, reading: ClockReading) -> Result<()> {
    let mut bytes = [0; FILE_BYTES];
    BigEndian::write_u64(&mut bytes[4..12], reading.time.0);
    BigEndian::write_i64(&mut bytes[12..20], reading.offset_millis);
    write_checksum(CHECKSUM_SALT, &mut bytes);
    dir.replace_file(&dir.clock_path(), &bytes)
}
