//! One run of a broker from startup to shutdown, and the crash images that can be derived from it.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::client::{open_broker, read_queue_contents};
use super::disk::{OperationIndex, SimulatedDisk};
use super::disk_state::{DiskState, Operation};
use super::model::Model;
use super::span::{NEVER, Span};
use super::workload::Workload;
use crate::broker::Core;
use crate::model::Result;

/// The disk state after a crash, and the model of what had been guaranteed by then.
#[derive(Clone)]
pub struct CrashImage {
    pub disk_state: DiskState,
    pub model: Arc<Model>,
    pub crash_span: Span,
}

pub struct BrokerRun {
    start: CrashImage,
    pub history: Vec<Operation>,
    /// Before this operation, the model of `start` applies.
    pub recovered_at: OperationIndex,
    pub model: Arc<Model>,
    /// The first error of the broker or the workload.
    pub outcome: Result<()>,
}

impl CrashImage {
    pub fn new_disk() -> Self {
        Self { disk_state: DiskState::empty(), model: Arc::default(), crash_span: Span::ALWAYS }
    }

    pub fn after_power_loss(&self, rng: &mut Rng) -> Self {
        Self { disk_state: self.disk_state.after_power_loss(rng), ..self.clone() }
    }

    /// Starts a broker from this image, and checks its queues against the model.
    pub fn check(&self) -> Result<(), String> {
        let disk = SimulatedDisk::new(self.disk_state.clone(), false);
        let core = open_broker(&disk).map_err(|error| format!("the broker does not start: {error}"))?;
        let contents = read_queue_contents(&core).and_then(|contents| core.shutdown().map(|()| contents));
        let contents = contents.inspect_err(|_| drop(core.shutdown()));
        self.model.check(&contents.map_err(|error| error.to_string())?, self.crash_span)
    }

    /// Starts a broker from this image, runs `script`, and shuts the broker down.
    pub fn run_broker(
        &self,
        rng: &mut Rng,
        script: impl FnOnce(&mut Workload<'_>, &Arc<Core>, &SimulatedDisk) -> Result<()>,
    ) -> BrokerRun {
        self.run_broker_on(&SimulatedDisk::new(self.disk_state.clone(), true), rng, script)
    }

    /// Like [`Self::run_broker`], on a `disk` that was created from this image and may inject faults.
    pub fn run_broker_on(
        &self,
        disk: &SimulatedDisk,
        rng: &mut Rng,
        script: impl FnOnce(&mut Workload<'_>, &Arc<Core>, &SimulatedDisk) -> Result<()>,
    ) -> BrokerRun {
        let mut model = Model::default();
        let mut recovered_at = NEVER;
        let outcome = open_broker(disk).and_then(|core| {
            let result = read_queue_contents(&core).and_then(|contents| {
                assert_eq!(self.model.check(&contents, self.crash_span), Ok(()));
                recovered_at = disk.now();
                model = self.model.after_recovery(&contents, self.crash_span.start, recovered_at);
                let mut workload = Workload::new(&core, disk, &mut model, rng.fork())?;
                let result = script(&mut workload, &core, disk);
                workload.record_confirms();
                result
            });
            core.shutdown().and(result)
        });
        BrokerRun {
            start: self.clone(),
            history: disk.history(),
            recovered_at,
            model: Arc::new(model),
            outcome,
        }
    }
}

impl BrokerRun {
    /// Returns the image that `kill -9` would have left at each of `indexes`.
    pub fn images_after_kill(
        &self,
        indexes: Range<OperationIndex>,
    ) -> impl Iterator<Item = (OperationIndex, CrashImage)> {
        let mut disk_state = self.start.disk_state.clone();
        let mut applied_count = 0;
        (indexes.start..indexes.end.min(self.history.len() + 1)).map(move |now| {
            for operation in &self.history[applied_count..now] {
                disk_state.apply(operation);
            }
            applied_count = now;
            let (model, crash_span) = if now < self.recovered_at {
                (&self.start.model, self.start.crash_span)
            } else {
                (&self.model, Span { start: now, end: now })
            };
            (now, CrashImage { disk_state: disk_state.clone(), model: Arc::clone(model), crash_span })
        })
    }

    pub fn image_after_kill(&self, index: OperationIndex) -> CrashImage {
        self.images_after_kill(index..NEVER).next().expect("the index is within the history").1
    }

    /// Checks a power loss at each of `indexes`. Returns the number of checks, or the first violation.
    pub fn check_power_loss_at(
        &self,
        indexes: Range<OperationIndex>,
        rng: &mut Rng,
    ) -> Result<usize, String> {
        self.images_after_kill(indexes).try_fold(0, |count, (now, image)| {
            let result = image.after_power_loss(rng).check();
            result.map(|()| count + 1).map_err(|violation| {
                format!("power loss at operation {now} of {}: {violation}", self.history.len())
            })
        })
    }
}
