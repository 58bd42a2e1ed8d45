//! Keys have one spelling: the text that Postgres prints for them.
//!
//! That spelling is what the trigger logs, so `007` and `7` share one entry and one invalidation. The
//! parts of a composite key are joined by slashes, with any `/` or `%` in them escaped as in a URL.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::WrittenTime;
use crate::limits::LONGEST_TEXT_KEY;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'~');

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Key(CompactString);

/// What one column of a key holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeyKind {
    Integer {
        min: i64,
        max: i64,
    },
    Uuid,
    Text,
    Date,
    /// With its labels.
    Enum(Arc<[String]>),
}

/// The kind of each column of a resource's key.
#[derive(Debug, Clone)]
pub struct KeyFormat(Vec<KeyKind>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadKey {
    #[error("the id must be a whole number from {min} to {max}")]
    Integer { min: i64, max: i64 },
    #[error("the id must be a UUID")]
    Uuid,
    #[error("the id must be UTF-8 text of 1 to {LONGEST_TEXT_KEY} bytes, without NUL")]
    Text,
    #[error("the id must be a date, such as 2024-03-04")]
    Date,
    #[error("the id must be one of {0:?}")]
    Enum(Arc<[String]>),
    #[error("the id must have {0} parts, with a slash between them")]
    Parts(usize),
    #[error("part {0} of {1}")]
    Part(usize, Box<BadKey>),
}

impl KeyKind {
    fn sample(&self) -> &str {
        match self {
            Self::Integer { .. } | Self::Text => "1",
            Self::Uuid => "00000000-0000-4000-8000-000000000001",
            Self::Date => "2000-01-01",
            Self::Enum(labels) => labels.first().map_or("", String::as_str),
        }
    }

    /// Whether it can hold a comma or a slash.
    fn is_free_text(&self) -> bool {
        match self {
            Self::Text => true,
            Self::Enum(labels) => labels.iter().any(|label| label.contains([',', '/'])),
            Self::Integer { .. } | Self::Uuid | Self::Date => false,
        }
    }

    pub fn parse(&self, id: &[u8]) -> Result<Key, BadKey> {
        let text = str::from_utf8(id).ok();
        let as_it_is = |text: &str| Key(text.into());
        match self {
            &Self::Integer { min, max } => text
                .and_then(|text| text.parse::<i64>().ok())
                .filter(|number| (min..=max).contains(number))
                .map(|number| Key(number.to_compact_string()))
                .ok_or(BadKey::Integer { min, max }),
            Self::Uuid => Uuid::try_parse_ascii(id)
                .map(|uuid| as_it_is(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())))
                .map_err(|_| BadKey::Uuid),
            Self::Text => text
                .filter(|text| (1..=LONGEST_TEXT_KEY).contains(&text.len()) && !text.contains('\0'))
                .map(as_it_is)
                .ok_or(BadKey::Text),
            Self::Date => text.filter(|text| is_date(text)).map(as_it_is).ok_or(BadKey::Date),
            Self::Enum(labels) => text
                .filter(|text| labels.iter().any(|label| label == text))
                .map(as_it_is)
                .ok_or_else(|| BadKey::Enum(labels.clone())),
        }
    }
}

/// Whether `text` is a day of the years 1 to 9999, written as `YYYY-MM-DD`.
fn is_date(text: &str) -> bool {
    WrittenTime::with_date(text)
        .and_then(|written| written.date())
        .is_some_and(|date| date.to_string() == text)
}

impl KeyFormat {
    pub fn new(kinds: Vec<KeyKind>) -> Self {
        Self(kinds)
    }

    pub fn kinds(&self) -> &[KeyKind] {
        &self.0
    }

    /// Some key that Postgres can read, for a query whose rows do not matter.
    pub fn sample(&self) -> Key {
        Key::join(&self.0.iter().map(KeyKind::sample).collect::<Vec<_>>())
    }

    pub fn has_free_text(&self) -> bool {
        self.0.iter().any(KeyKind::is_free_text)
    }

    /// An id as a person types it, or as Postgres prints it. Only the parts of a composite one are escaped.
    pub fn parse(&self, id: &str) -> Result<Key, BadKey> {
        match &self.0[..] {
            [kind] => kind.parse(id.as_bytes()),
            _ => self.parse_escaped(id),
        }
    }

    /// An id as it stands in a URL.
    pub fn parse_escaped(&self, id: &str) -> Result<Key, BadKey> {
        let unescaped = |text| Cow::from(percent_decode_str(text));
        match &self.0[..] {
            [kind] => kind.parse(&unescaped(id)),
            _ if id.contains('/') => self.parse_parts(&id.split('/').map(unescaped).collect::<Vec<_>>()),
            // A client's URL library has escaped the id as a whole.
            _ => match str::from_utf8(&unescaped(id)) {
                Ok(id) if id.contains('/') => self.parse_escaped(id),
                _ => Err(BadKey::Parts(self.0.len())),
            },
        }
    }

    fn parse_parts(&self, parts: &[impl AsRef<[u8]>]) -> Result<Key, BadKey> {
        if parts.len() != self.0.len() {
            return Err(BadKey::Parts(self.0.len()));
        }
        let mut parsed = Vec::new();
        for (place, (kind, part)) in self.0.iter().zip(parts).enumerate() {
            parsed.push(kind.parse(part.as_ref()).map_err(|flaw| BadKey::Part(place + 1, flaw.into()))?.0);
        }
        Ok(Key::join(&parsed))
    }
}

impl Key {
    /// A key as Postgres printed it.
    pub fn printed(text: &str) -> Self {
        Self(text.into())
    }

    /// The key with these parts, each as Postgres prints it.
    pub fn join(parts: &[impl AsRef<str>]) -> Self {
        match parts {
            [only] => Self::printed(only.as_ref()),
            _ => Self::escape(parts).into(),
        }
    }

    /// The key whose parts are at `places` among the values that a trigger has `logged`.
    pub fn of_logged(logged: &str, places: &[usize]) -> Self {
        Self::of_values(|place| logged.split('/').nth(place), places)
    }

    /// The same, where `value` gives the logged value at a place.
    pub fn of_values<'a>(value: impl Fn(usize) -> Option<&'a str>, places: &[usize]) -> Self {
        let part = |place: &usize| percent_decode_str(value(*place).unwrap_or_default()).decode_utf8_lossy();
        match places {
            [only] => Self::printed(&part(only)),
            _ => Self::join(&places.iter().map(part).collect::<Vec<_>>()),
        }
    }

    /// `parts` with slashes between them, and none inside them.
    pub fn escape(parts: &[impl AsRef<str>]) -> String {
        let escaped = parts.iter().map(|part| part.as_ref().replace('%', "%25").replace('/', "%2F"));
        escaped.collect::<Vec<_>>().join("/")
    }

    /// Its parts, given how many it has.
    pub fn parts(&self, count: usize) -> Vec<Cow<'_, str>> {
        if count == 1 {
            return vec![self.as_str().into()];
        }
        self.0.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy()).collect()
    }

    /// As it stands in a URL, given how many parts it has.
    pub fn in_url(&self, count: usize) -> String {
        let escape = |part: &Cow<str>| utf8_percent_encode(part, RESERVED).to_string();
        self.parts(count).iter().map(escape).collect::<Vec<_>>().join("/")
    }

    pub fn as_str(&self) -> &str {
        &self.0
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
        fn a_composite_key_gives_back_its_parts(parts in prop::collection::vec("[a/%2F5]{1,6}", 2..4)) {
            let key = Key::join(&parts);
            prop_assert_eq!(key.parts(parts.len()), parts.clone());
            let format = KeyFormat::new(vec![KeyKind::Text; parts.len()]);
            prop_assert_eq!(format.parse_escaped(key.as_str()), Ok(key));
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
        for id in [&b""[..], b"a\0b", b"\xff", &[b'x'; LONGEST_TEXT_KEY + 1]] {
            assert_eq!(KeyKind::Text.parse(id), Err(BadKey::Text));
        }
        for id in ["2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01", "2024-3-04", "+024-03-04", "today"]
        {
            assert_eq!(KeyKind::Date.parse(id.as_bytes()), Err(BadKey::Date), "{id}");
        }
        assert!(KeyKind::Date.parse(b"2000-02-29").is_ok());
    }
}
