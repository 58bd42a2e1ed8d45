//! A setting that holds one secret or several, so that a new one can be added before the old is withdrawn.

use secrecy::{ExposeSecret, SecretString};
use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;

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
        let values = match Value::deserialize(deserializer)? {
            Value::Array(several) => several,
            one => vec![one],
        };
        let secret = |value| match value {
            Value::String(text) => Ok(text.into()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string().into()),
            // The usual error for a wrong type would quote the value.
            _ => Err(D::Error::custom("a secret goes in quotes")),
        };
        values.into_iter().map(secret).collect::<Result<_, _>>().map(Self)
    }
}
