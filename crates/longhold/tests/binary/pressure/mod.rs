//! Crowds of clients, the limits on them, and letting them go.

mod crowds;
mod descriptors;
mod drain;
mod overload;
