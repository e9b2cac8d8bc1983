//! The operator's page and the doctor's, in a real browser, and the alert rules.

mod alerts;
mod cluster;
mod doctor_page;
mod driver;
mod operator_page;
