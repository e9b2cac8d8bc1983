//! Signing tokens with the gateway's own secret.

use std::fmt;

use jsonwebtoken::crypto::{CryptoProvider, aws_lc};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use longhold_protocol::Claims;
use serde::Serialize;

use super::secret;
use crate::settings::{self, Secret};
use crate::{Error, Settings};

/// Makes tokens that a gateway with the same secret, issuer and audience accepts.
#[derive(Clone)]
pub struct Signer {
    key: EncodingKey,
    issuer: Option<String>,
    audience: Option<String>,
}

#[derive(Serialize)]
struct Addressed<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    iss: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aud: Option<&'a str>,
    #[serde(flatten)]
    claims: &'a Claims,
}

impl Signer {
    /// Uses `auth.secret`, or else the secret that a gateway generated in `store.data`.
    /// `None` if there is neither.
    pub fn find(settings: &Settings) -> Result<Option<Self>, Error> {
        secret::find(settings)?.map(|secret| Self::new(&secret, &settings.auth)).transpose()
    }

    pub(super) fn new(secret: &Secret, auth: &settings::Auth) -> Result<Self, Error> {
        // With two backends compiled in, as an embedding application may have, none is chosen.
        if CryptoProvider::try_get_default().is_none() {
            let _ = aws_lc::DEFAULT_PROVIDER.install_default();
        }
        let key = EncodingKey::from_secret(secret.0.as_bytes()).map_err(secret::unusable)?;
        Ok(Self { key, issuer: auth.issuer.clone(), audience: auth.audience.first().cloned() })
    }

    /// A token with these claims.
    pub fn sign(&self, claims: &Claims) -> String {
        let claims =
            Addressed { iss: self.issuer.as_deref(), aud: self.audience.as_deref(), claims };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.key)
            .expect("claims always serialise, and HMAC takes any key")
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Signer").finish_non_exhaustive()
    }
}
