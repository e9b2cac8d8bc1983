//! What things cost. The measured figures are those of `docs/performance.md`.

/// Bytes of the gateway's memory for one waiting client.
pub const POLL_BYTES: u64 = 1_600;
pub const TLS_POLL_BYTES: u64 = 9_500;
pub const HTTP2_SHARED_POLL_BYTES: u64 = 5_000;
pub const HTTP2_TLS_POLL_BYTES: u64 = 32_000;
pub const STREAM_BYTES: u64 = 2_600;
/// CPU for one event that is published to one waiting client, the dearest request measured.
pub const REQUEST_CPU_SECONDS: f64 = 42.9e-6;

/// Linux's default range for outgoing connections, 32768 to 60999.
pub const PORTS_PER_ADDRESS: u64 = 28_232;
