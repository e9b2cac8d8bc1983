//! Signing and verifying tokens: JWTs with HS256.

use std::fmt;
use std::sync::Arc;

use jsonwebtoken::crypto::{CryptoProvider, aws_lc};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use longhold_protocol::{Access, ApiError, Claims};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Grants, secret, unauthorized};
use crate::settings::Secret;
use crate::{Error, Settings, clock};

const ALGORITHM: Algorithm = Algorithm::HS256;
const CACHE_BYTES: u64 = 64 << 20;
const CACHE_ENTRY_BYTES: usize = 96;

/// Makes tokens that a gateway with the same secret accepts.
#[derive(Clone)]
pub struct Signer(EncodingKey);

impl Signer {
    /// Uses `auth.secret`, or else the secret that a gateway generated in `store.data`.
    /// `None` if there is neither.
    pub fn find(settings: &Settings) -> Result<Option<Self>, Error> {
        secret::find(settings)?.as_ref().map(Self::from_secret).transpose()
    }

    pub(super) fn from_secret(secret: &Secret) -> Result<Self, Error> {
        // With two backends compiled in, as an embedding application may have, none is chosen.
        if CryptoProvider::try_get_default().is_none() {
            let _ = aws_lc::DEFAULT_PROVIDER.install_default();
        }
        EncodingKey::from_secret(secret.0.as_bytes()).map(Self).map_err(bad_secret)
    }

    /// A token with these claims.
    pub fn sign(&self, claims: &Claims) -> String {
        jsonwebtoken::encode(&Header::new(ALGORITHM), claims, &self.0)
            .expect("claims always serialise, and HMAC takes any key")
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Signer").finish_non_exhaustive()
    }
}

/// Checks each token's signature once, and remembers its grants.
pub struct Verifier {
    key: DecodingKey,
    validation: Validation,
    /// By the token's hash, so that no token stays in memory.
    verified: Cache<[u8; 32], Arc<Grants>, ByFootprint>,
}

#[derive(Clone)]
struct ByFootprint;

impl Weighter<[u8; 32], Arc<Grants>> for ByFootprint {
    fn weight(&self, _: &[u8; 32], grants: &Arc<Grants>) -> u64 {
        (grants.footprint() + CACHE_ENTRY_BYTES) as u64
    }
}

impl Verifier {
    pub fn new(secret: &Secret) -> Result<Self, Error> {
        // Times are checked on every request, against the gateway's clock and with no leeway.
        let mut validation = Validation::new(ALGORITHM);
        validation.required_spec_claims.clear();
        validation.validate_exp = false;
        validation.validate_aud = false;
        Ok(Self {
            key: DecodingKey::from_secret(secret.0.as_bytes()).map_err(bad_secret)?,
            validation,
            verified: Cache::with_weighter(10_000, CACHE_BYTES, ByFootprint),
        })
    }

    /// The caller still has to check the time.
    pub fn grants(&self, token: &[u8]) -> Result<Arc<Grants>, ApiError> {
        let hash: [u8; 32] = Sha256::digest(token).into();
        if let Some(grants) = self.verified.get(&hash) {
            return Ok(grants);
        }
        let token = jsonwebtoken::decode(token, &self.key, &self.validation).map_err(refusal)?;
        let grants = Arc::new(read_claims(&token.claims).map_err(unauthorized)?);
        self.verified.insert(hash, Arc::clone(&grants));
        Ok(grants)
    }
}

fn read_claims(claims: &Map<String, Value>) -> Result<Grants, String> {
    let claim = |name: &str| claims.get(name).filter(|value| !value.is_null());
    let time_ms = |name: &str| {
        let read = |value: &Value| {
            let ms = value.as_f64().map(|seconds| (seconds * 1000.0) as u64);
            ms.filter(|ms| *ms <= clock::LAST_MS).ok_or_else(|| {
                format!("the token's {name} must be a number of seconds (not ms) since 1970")
            })
        };
        claim(name).map(read).transpose()
    };
    let expires_ms = time_ms("exp")?.ok_or("the token has no exp claim; give it an expiry time")?;
    let user = match claim("sub") {
        None => None,
        Some(Value::String(name)) => Some(name.clone()),
        Some(Value::Number(id)) => Some(id.to_string()),
        Some(_) => return Err("the token's sub must be a string".into()),
    };
    let access = match claim("longhold") {
        None => Access::default(),
        Some(access @ Value::Object(_)) => Access::deserialize(access)
            .map_err(|fault| format!("the token's longhold claim is not valid: {fault}"))?,
        Some(_) => return Err("the token's longhold claim must be an object".into()),
    };
    Ok(Grants::new(access, user.as_deref(), time_ms("nbf")?.unwrap_or(0), expires_ms))
}

fn refusal(error: jsonwebtoken::errors::Error) -> ApiError {
    unauthorized(match error.kind() {
        ErrorKind::InvalidSignature => {
            "the token's signature does not match; sign it with this gateway's secret"
        }
        ErrorKind::InvalidAlgorithm => "the token's algorithm is not accepted; sign it with HS256",
        _ => "the token is not a well-formed JWT signed with HS256; check that it arrived whole",
    })
}

fn bad_secret(error: jsonwebtoken::errors::Error) -> Error {
    Error::Settings(format!("auth.secret cannot be used: {error}"))
}
