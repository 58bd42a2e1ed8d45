//! Verifies JWTs, by a shared secret or by the keys of a JWKS.
//!
//! A verified token is remembered for a minute, so that a hit pays for a lookup and not for a
//! signature. Its expiry is still checked each time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, get_current_timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::claims;
use crate::admission::Client;
use crate::config;
use crate::http::problem::Problem;

const REMEMBER_SECONDS: u64 = 60;
const REMEMBER_BYTES: u64 = 64 << 20;
/// For `nbf`, as the issuer's clock may be ahead. `exp` gets none.
const LEEWAY_SECONDS: u64 = 30;
/// However many unknown keys are tried, the JWKS is fetched no more often.
const LEAST_FETCH_INTERVAL: Duration = Duration::from_secs(2);
const FETCH_INTERVAL: Duration = Duration::from_mins(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct User {
    pub subject: Option<String>,
    /// Whom their work counts against, if they have a subject.
    pub client: Option<Client>,
    /// Why they get a 403, though their JWT is valid.
    pub objection: Option<String>,
    pub claims: Map<String, Value>,
    /// The same for Postgres, which keeps every digit of a number.
    pub written_claims: claims::Written,
    /// In seconds of Unix time.
    pub expires_at: u64,
    /// Its expiry, or sooner; in seconds of Unix time.
    remember_until: u64,
}

impl User {
    /// As the text of a setting. `name` may be a path with dots.
    pub fn setting(&self, name: &str) -> String {
        claims::setting(&self.written_claims, name).unwrap_or_default()
    }

    /// The value or values of `claim`, or else the subject.
    pub fn values(&self, claim: Option<&str>) -> Vec<String> {
        match claim {
            Some(claim) => claims::values(&self.claims, claim),
            None => self.subject.iter().cloned().collect(),
        }
    }
}

/// Each with its id.
type Keys = Vec<(Option<String>, DecodingKey)>;

pub struct Jwts {
    keys: ArcSwap<Keys>,
    jwks: Option<Jwks>,
    validation: Validation,
    subject_claim: String,
    required: BTreeMap<String, Value>,
    verified: moka::sync::Cache<Box<[u8]>, Arc<User>>,
}

struct Jwks {
    url: SecretString,
    client: reqwest::Client,
    fetched: tokio::sync::Mutex<Option<Instant>>,
}

impl Jwts {
    pub fn new(config: &config::AuthSection) -> anyhow::Result<Option<Self>> {
        let mut keys = Keys::new();
        for secret in config.jwt_secret.expose() {
            keys.push((None, DecodingKey::from_secret(secret.as_bytes())?));
        }
        let jwks = match &config.jwks_url {
            Some(url) => {
                let client = reqwest::Client::builder().timeout(FETCH_TIMEOUT).build()?;
                Some(Jwks { url: url.clone(), client, fetched: tokio::sync::Mutex::default() })
            }
            None if keys.is_empty() => return Ok(None),
            None => None,
        };
        let mut validation = Validation::default();
        validation.set_issuer(config.issuer.as_slice());
        if let Some(audience) = &config.audience {
            validation.set_audience(&[audience]);
            validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        } else {
            // `require_claims` then tells which tokens are meant for this service.
            validation.validate_aud = false;
            validation.set_required_spec_claims(&["exp", "iss"]);
        }
        validation.validate_nbf = true;
        validation.leeway = LEEWAY_SECONDS;
        let verified = moka::sync::Cache::<Box<[u8]>, _>::builder().max_capacity(REMEMBER_BYTES);
        Ok(Some(Self {
            keys: ArcSwap::from_pointee(keys),
            jwks,
            validation,
            subject_claim: config.subject_claim.clone().unwrap_or("sub".into()),
            required: config.require_claims.clone(),
            verified: verified.weigher(|token, _| 6 * token.len() as u32 + 400).build(),
        }))
    }

    pub fn recall(&self, token: &[u8]) -> Option<Arc<User>> {
        self.verified.get(token).filter(|user| get_current_timestamp() < user.remember_until)
    }

    pub async fn verify(&self, token: &[u8]) -> Result<Arc<User>, Problem> {
        let mut claims = self.decode(token);
        if claims.is_none() {
            self.fetch_keys().await;
            claims = self.decode(token);
        }
        let claims = match claims {
            Some(claims) => claims.map_err(Problem::unauthorized)?,
            None if self.keys.load().is_empty() => {
                return Err(Problem::unavailable(
                    "keys_unavailable",
                    "the keys at auth.jwks_url could not be fetched",
                ));
            }
            None => return Err(Problem::unauthorized("the JWT is not signed by a known key")),
        };
        let (now, expiry) =
            (get_current_timestamp(), claims.get("exp").and_then(Value::as_f64).unwrap_or(0.0) as u64);
        if expiry <= now {
            return Err(Problem::unauthorized(EXPIRED));
        }
        let subject = claims::find(&claims, &self.subject_claim).and_then(claims::text);
        let remember_until = expiry.min(now + REMEMBER_SECONDS);
        let objection = claims::objection(&claims, &self.required);
        let user = Arc::new(User {
            client: subject.as_deref().map(Client::user),
            subject,
            objection,
            claims,
            written_claims: claims::written(token)
                .ok_or_else(|| Problem::unauthorized("the token is not valid"))?,
            expires_at: expiry,
            remember_until,
        });
        self.verified.insert(token.into(), user.clone());
        Ok(user)
    }

    /// The claims, or why they are refused. `None` if no known key made the signature.
    fn decode(&self, token: &[u8]) -> Option<Result<Map<String, Value>, &'static str>> {
        let Ok(header) = jsonwebtoken::decode_header(token) else {
            return Some(Err("the token is not valid"));
        };
        let keys = self.keys.load();
        let fitting = keys.iter().filter(|(id, _)| id.is_none() || header.kid.is_none() || *id == header.kid);
        // The key decides the family of algorithms, never the token.
        let mut verdicts =
            fitting.filter(|(_, key)| key.family().algorithms().contains(&header.alg)).map(|(_, key)| {
                let mut validation = self.validation.clone();
                validation.algorithms = vec![header.alg];
                jsonwebtoken::decode(token, key, &validation)
            });
        verdicts.find_map(|verdict| match verdict.map_err(jsonwebtoken::errors::Error::into_kind) {
            Ok(token) => Some(Ok(token.claims)),
            Err(ErrorKind::InvalidSignature) => None,
            Err(ErrorKind::ExpiredSignature) => Some(Err(EXPIRED)),
            Err(ErrorKind::ImmatureSignature) => Some(Err("the JWT is not valid yet")),
            Err(ErrorKind::InvalidIssuer | ErrorKind::InvalidAudience) => {
                Some(Err("the JWT is for another issuer or audience"))
            }
            Err(ErrorKind::MissingRequiredClaim(name)) if name == "aud" => {
                Some(Err("the JWT must have aud, as the gateway has auth.audience"))
            }
            Err(ErrorKind::MissingRequiredClaim(_)) => Some(Err("the JWT must have exp and iss")),
            Err(_) => Some(Err("the token is not valid")),
        })
    }

    /// Fetches the JWKS at intervals, so that a withdrawn key stops working. Never returns.
    pub async fn keep_keys(self: Arc<Self>) {
        loop {
            self.fetch_keys().await;
            tokio::time::sleep(FETCH_INTERVAL).await;
        }
    }

    /// Takes over the keys that `earlier` has from the same JWKS, or else fetches them.
    pub async fn get_keys(&self, earlier: Option<&Self>) -> anyhow::Result<()> {
        let Some(jwks) = &self.jwks else { return Ok(()) };
        let is_same = |other: &Jwks| other.url.expose_secret() == jwks.url.expose_secret();
        let keys = match earlier.filter(|earlier| earlier.jwks.as_ref().is_some_and(is_same)) {
            Some(earlier) => earlier.keys.load_full(),
            None => Arc::new(jwks.fetch().await.context("cannot fetch auth.jwks_url")?),
        };
        // Its own first fetch may have been quicker.
        self.keys.rcu(|own| if own.is_empty() { keys.clone() } else { own.clone() });
        Ok(())
    }

    /// Gets the keys as a gateway would, and counts them.
    pub async fn count_keys(&self) -> anyhow::Result<usize> {
        match &self.jwks {
            Some(jwks) => Ok(jwks.fetch().await?.len()),
            None => Ok(self.keys.load().len()),
        }
    }

    /// On failure the known keys stay.
    async fn fetch_keys(&self) {
        let Some(jwks) = &self.jwks else { return };
        let mut fetched = jwks.fetched.lock().await;
        if fetched.is_some_and(|fetched| fetched.elapsed() < LEAST_FETCH_INTERVAL) {
            return;
        }
        // Set first too, as the caller may leave during the fetch.
        *fetched = Some(Instant::now());
        match jwks.fetch().await {
            Ok(keys) => self.keys.store(Arc::new(keys)),
            Err(error) => tracing::warn!(cause = format!("{error:#}"), "cannot fetch auth.jwks_url"),
        }
        *fetched = Some(Instant::now());
    }
}

const EXPIRED: &str = "the JWT has expired";

impl Jwks {
    /// The public signing keys. One of an unknown kind is passed over, and spoils no other.
    /// A set with none is a failure, as it would lock every user out.
    async fn fetch(&self) -> anyhow::Result<Keys> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let set = async {
            self.client.get(self.url.expose_secret()).send().await?.error_for_status()?.json().await
        };
        let set: Set = set.await.map_err(reqwest::Error::without_url)?;
        let keys = set.keys.into_iter().filter_map(|key| {
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            (jwk.common.public_key_use != Some(PublicKeyUse::Encryption)).then_some((jwk.common.key_id, key))
        });
        let keys: Keys = keys.collect();
        ensure!(!keys.is_empty(), "it holds no public signing key");
        Ok(keys)
    }
}
