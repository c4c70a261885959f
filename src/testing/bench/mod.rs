//! Timing workloads against a device's floor, and reporting the times.

pub mod bare;
pub mod chart;
pub mod permutations;
pub mod report;
pub mod table;
mod timing;

use self::report::Row;
pub use self::timing::{WARM_UP, measure, median, warm_up};
use crate::{Capabilities, Client, DeviceInfo};

/// The size of an input on a software adapter, where a call then takes milliseconds.
pub const SOFTWARE_ELEMENTS: usize = 1 << 18;
/// Enough to keep a large GPU busy, and few enough for a small one's memory.
pub const MODEST_ELEMENTS: usize = 1 << 24;

/// A connected device.
pub struct Device {
    /// What `--device` takes, such as `cuda:0`.
    pub name: String,
    /// The driver's name for it.
    pub adapter: String,
    /// Whether the host's own cores run its kernels.
    pub software: bool,
    pub client: Client,
}

impl Device {
    pub fn new((info, client): (DeviceInfo, Client)) -> Self {
        Self { name: info.name, adapter: client.properties().identity.name.clone(), software: info.software, client }
    }

    /// Bytes in one buffer.
    pub fn max_buffer(&self) -> u64 {
        Capabilities::of(&self.client).max_buffer
    }

    /// A measurement on it. `rate` is that of its streaming add in bytes a microsecond, unless the host was timed.
    pub fn row(&self, workload: &str, rate: Option<f64>, timed: Row) -> Row {
        let (floor_micros, adapter) = (rate.map(|rate| timed.bytes as f64 / rate), Some(self.adapter.clone()));
        Row { workload: workload.to_owned(), device: self.name.clone(), adapter, floor_micros, ..timed }
    }
}
