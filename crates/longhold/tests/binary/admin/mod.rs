//! What an operator sees and does: the pages, logs, metrics, alert rules and revocations.

mod alerts;
mod cluster;
mod doctor_page;
mod driver;
mod logs;
mod metrics;
mod operator_page;
mod revocation;
