//! What is left of the log after a crash, a full disk or a restore.

mod backup;
mod data_folder;
mod full_disk;
mod killed_events;
mod killed_state;
mod real_input;
