//! Remembering grants, so that a signature is checked, or the application asked, only once.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::Grants;

const CACHE_BYTES: u64 = 64 << 20;
const CACHE_ENTRY_BYTES: usize = 104;

/// By the hash of the credentials, so that none stays in memory.
pub type GrantsCache = Cache<[u8; 32], Remembered, ByFootprint>;

#[derive(Clone)]
pub struct Remembered {
    pub grants: Arc<Grants>,
    /// Of the keys that vouched for them.
    pub generation: u64,
}

impl Remembered {
    pub fn cache() -> GrantsCache {
        Cache::with_weighter(10_000, CACHE_BYTES, ByFootprint)
    }
}

#[derive(Clone)]
pub struct ByFootprint;

impl Weighter<[u8; 32], Remembered> for ByFootprint {
    fn weight(&self, _: &[u8; 32], known: &Remembered) -> u64 {
        (known.grants.footprint() + CACHE_ENTRY_BYTES) as u64
    }
}
