//! The files around the store: the data folder, its backups, and what people edit.

mod backup;
pub mod folder;
mod text;

pub use backup::backup;
pub use text::read_text;
