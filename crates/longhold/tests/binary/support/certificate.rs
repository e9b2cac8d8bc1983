//! Self-signed certificates.

use std::fs;
use std::path::Path;

pub const CHAIN_FILE: &str = "chain.pem";
pub const KEY_FILE: &str = "key.pem";

/// Both in PEM.
#[derive(Clone)]
pub struct Certificate {
    pub chain: String,
    pub key: String,
}

impl Certificate {
    pub fn for_loopback() -> Self {
        Self::for_name("127.0.0.1")
    }

    pub fn for_name(name: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([name.into()]).unwrap();
        Self { chain: made.cert.pem(), key: made.signing_key.serialize_pem() }
    }

    pub fn install(&self, folder: &Path) {
        for (file, text) in [(CHAIN_FILE, &self.chain), (KEY_FILE, &self.key)] {
            // By renaming, so that the gateway never reads half a file.
            fs::write(folder.join("next.pem"), text).unwrap();
            fs::rename(folder.join("next.pem"), folder.join(file)).unwrap();
        }
    }
}
