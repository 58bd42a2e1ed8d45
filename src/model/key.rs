//! Keys have one spelling: the text that Postgres prints for them.
//!
//! That spelling is what the trigger logs, so `007` and `7` share one entry and one invalidation.

use std::fmt;

use compact_str::{CompactString, ToCompactString};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

/// The longest text key, in bytes.
pub const MAX_TEXT_KEY: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Key(CompactString);

/// A key's place in the ledger and the gate, where a collision costs only a load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyKind {
    Integer { min: i64, max: i64 },
    Uuid,
    Text,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadKey {
    #[error("the id must be a whole number from {min} to {max}")]
    Integer { min: i64, max: i64 },
    #[error("the id must be a UUID")]
    Uuid,
    #[error("the id must be UTF-8 text of 1 to {MAX_TEXT_KEY} bytes, without NUL")]
    Text,
}

impl KeyKind {
    /// Some key that Postgres can read as this kind, for a query whose rows do not matter.
    pub fn sample(self) -> &'static str {
        match self {
            Self::Integer { .. } | Self::Text => "1",
            Self::Uuid => "00000000-0000-4000-8000-000000000001",
        }
    }

    pub fn parse(self, id: &[u8]) -> Result<Key, BadKey> {
        let text = str::from_utf8(id).ok();
        match self {
            Self::Integer { min, max } => text
                .and_then(|text| text.parse::<i64>().ok())
                .filter(|number| (min..=max).contains(number))
                .map(|number| Key(number.to_compact_string()))
                .ok_or(BadKey::Integer { min, max }),
            Self::Uuid => Uuid::try_parse_ascii(id)
                .map(|uuid| {
                    Key(CompactString::new(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())))
                })
                .map_err(|_| BadKey::Uuid),
            Self::Text => text
                .filter(|text| (1..=MAX_TEXT_KEY).contains(&text.len()) && !text.contains('\0'))
                .map(|text| Key(text.into()))
                .ok_or(BadKey::Text),
        }
    }
}

impl Key {
    /// A key as Postgres printed it.
    pub fn printed(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hash(&self) -> KeyHash {
        KeyHash::of(&self.0)
    }
}

impl KeyHash {
    pub fn of(printed: &str) -> Self {
        // A `char(n)` key is logged with its padding and requested without it.
        Self(xxh3_64(printed.trim_end_matches(' ').as_bytes()))
    }
}

impl From<String> for Key {
    fn from(printed: String) -> Self {
        Self(printed.into())
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.0.into()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BIGINT: KeyKind = KeyKind::Integer { min: i64::MIN, max: i64::MAX };

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn padded_integers_have_one_spelling(number: i64, width in 0usize..30) {
            let key = BIGINT.parse(format!("{number:0width$}").as_bytes()).unwrap();
            prop_assert_eq!(key.as_str(), number.to_string());
        }

        #[test]
        fn uuids_have_one_spelling(bits: u128) {
            let uuid = Uuid::from_u128(bits);
            for spelling in [format!("{uuid:X}"), uuid.simple().to_string()] {
                prop_assert_eq!(KeyKind::Uuid.parse(spelling.as_bytes()).unwrap().to_string(), uuid.to_string());
            }
        }
    }

    #[test]
    fn ids_that_the_type_cannot_hold_are_refused() {
        let small = KeyKind::Integer { min: 1, max: 32767 };
        for id in ["", "0", "32768", "1.0", " 1", "1e3", "99999999999999999999"] {
            assert!(small.parse(id.as_bytes()).is_err(), "{id:?}");
        }
        for id in [&b""[..], b"a\0b", b"\xff", &[b'x'; MAX_TEXT_KEY + 1]] {
            assert_eq!(KeyKind::Text.parse(id), Err(BadKey::Text));
        }
    }
}
