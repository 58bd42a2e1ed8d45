//! A setting that holds one secret or several, so that a new one can be added before the old is withdrawn.

use std::fmt;

use secrecy::{ExposeSecret, SecretString};
use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

#[derive(Debug, Clone, Default)]
pub struct Secrets(Vec<SecretString>);

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn expose(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(ExposeSecret::expose_secret)
    }
}

impl<'de> Deserialize<'de> for Secrets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrSeveral)
    }
}

struct OneOrSeveral;

impl<'de> Visitor<'de> for OneOrSeveral {
    type Value = Secrets;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a secret in quotes, or a list of them")
    }

    fn visit_str<E: Error>(self, secret: &str) -> Result<Secrets, E> {
        Ok(Secrets(vec![secret.into()]))
    }

    // The usual error for a number would quote it.
    fn visit_i64<E: Error>(self, secret: i64) -> Result<Secrets, E> {
        self.visit_str(&secret.to_string())
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Secrets, E> {
        Err(E::custom("a secret goes in quotes"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Secrets, A::Error> {
        let mut secrets = Vec::new();
        while let Some(secret) = list.next_element()? {
            secrets.push(secret);
        }
        Ok(Secrets(secrets))
    }
}
