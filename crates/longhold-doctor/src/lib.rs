//! Finds and fixes the timeouts between clients and a longhold gateway.
