//! Measures a longhold gateway, and verifies every delivery.
