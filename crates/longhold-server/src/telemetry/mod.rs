//! What the gateway tells its operator: metrics, logs, and how each hold ended.

mod ending;
mod load;
mod machine;
mod metrics;
mod throttle;
mod trace;

use std::sync::Arc;

pub use ending::Ending;
pub use load::Monitor;
pub use machine::Probe;
#[cfg(test)]
pub use machine::Usage;
pub use metrics::{Metrics, Readings, Shed};
pub use throttle::Complaints;
pub use trace::{RequestId, Trace, Tracer};

use crate::Settings;

pub struct Telemetry {
    pub metrics: Arc<Metrics>,
    pub tracer: Tracer,
    pub monitor: Monitor,
}

impl Telemetry {
    pub fn start(settings: &Settings, probe: Probe) -> Self {
        Self {
            metrics: Arc::new(Metrics::new()),
            tracer: Tracer::new(&settings.log),
            monitor: Monitor::start(&settings.pressure, probe),
        }
    }
}
