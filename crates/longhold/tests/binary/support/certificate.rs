//! Certificates that no public authority has signed.

use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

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

    /// Also returns the certificate of the new authority that signed it.
    pub fn issued_for(name: &str) -> (Self, String) {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "a private authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let issued = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &authority);
        (Self { chain: issued.unwrap().pem(), key: key.serialize_pem() }, authority.pem())
    }

    pub fn install(&self, folder: &Path) {
        for (file, text) in [(CHAIN_FILE, &self.chain), (KEY_FILE, &self.key)] {
            // By renaming, so that the gateway never reads half a file.
            fs::write(folder.join("next.pem"), text).unwrap();
            fs::rename(folder.join("next.pem"), folder.join(file)).unwrap();
        }
    }
}
