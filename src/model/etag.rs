//! Entity tags. A tag is a hash of the body, so every instance and tier gives the same one.
//!
//! Equal tags are taken for equal bodies, and clients choose what rows hold. So the hash is SHA-256, of which
//! a tag keeps 128 bits.

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Page;

const GZIP_SUFFIX: &str = "-gzip";
const BYTES: usize = 16;
const DIGITS: usize = 2 * BYTES;

/// Receipts and queued writes store it as its digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ETag([u8; BYTES]);

/// An `If-Match` or `If-None-Match` header.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precondition {
    Any,
    Tags(Vec<NamedTag>),
}

/// A tag in a [`Precondition`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NamedTag {
    Current(ETag),
    /// The XXH3 of the body, which was the tag up to release 0.2.0. Writes that were queued then hold such
    /// tags, and so do the requests whose digests are in the receipts of that time.
    Former(u64),
}

impl ETag {
    pub fn of(body: &[u8]) -> Self {
        Self::of_parts([body])
    }

    /// The tag of a list, from those of its items.
    pub fn of_all(items: impl Iterator<Item = Self>) -> Self {
        Self::of(&items.flat_map(|item| item.0).collect::<Vec<_>>())
    }

    /// The tag of a list that has this body. A cache that revalidates keeps the `Content-Range` that it has, so
    /// the tag changes with the count too.
    pub fn with_page(self, page: Page) -> Self {
        Self::of_parts([&self.0, &[page.has_more.into()], &page.total.unwrap_or(u64::MAX).to_be_bytes()])
    }

    fn of_parts<const N: usize>(parts: [&[u8]; N]) -> Self {
        let mut hash = Context::new(&SHA256);
        parts.into_iter().for_each(|part| hash.update(part));
        Self(hash.finish().as_ref().first_chunk().copied().unwrap_or_default())
    }

    /// As sent in a header.
    pub fn quoted(self) -> [u8; DIGITS + 2] {
        let mut text = [b'"'; DIGITS + 2];
        for (digits, byte) in text[1..].as_chunks_mut().0.iter_mut().zip(self.0) {
            *digits = [byte >> 4, byte & 0xf].map(|half| b"0123456789abcdef"[usize::from(half)]);
        }
        text
    }

    /// As sent with the gzipped body, which is another representation and needs its own tag.
    pub fn quoted_for_gzip(self) -> String {
        format!("\"{:032x}{GZIP_SUFFIX}\"", u128::from_be_bytes(self.0))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits = Some(digits_in(text)).filter(|digits| digits.len() == DIGITS)?;
        u128::from_str_radix(digits, 16).ok().map(|number| Self(number.to_be_bytes()))
    }

    /// Whether an `If-None-Match` value names this tag.
    pub fn is_listed_in(self, header: &str) -> bool {
        let names_it = |item: &str| item == "*" || Self::parse(item) == Some(self);
        header.split(',').map(str::trim).any(names_it)
    }
}

impl From<ETag> for String {
    fn from(tag: ETag) -> Self {
        format!("{:032x}", u128::from_be_bytes(tag.0))
    }
}

impl TryFrom<String> for ETag {
    type Error = &'static str;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        Self::parse(&digits).ok_or("not an entity tag")
    }
}

impl Precondition {
    /// A foreign tag matches nothing.
    pub fn parse(header: &str) -> Self {
        let tag = |text: &str| match ETag::parse(text) {
            Some(tag) => Some(NamedTag::Current(tag)),
            None => u64::from_str_radix(digits_in(text), 16).ok().map(NamedTag::Former),
        };
        match header.trim() {
            "*" => Self::Any,
            list => Self::Tags(list.split(',').map(str::trim).filter_map(tag).collect()),
        }
    }

    /// The condition of a write that is accepted now. A former tag could be another body's too.
    pub fn without_former_tags(mut self) -> Self {
        if let Self::Tags(tags) = &mut self {
            tags.retain(|tag| matches!(tag, NamedTag::Current(_)));
        }
        self
    }

    /// Whether it names the row with this body. It never names a row that is absent.
    pub fn names(&self, body: Option<&[u8]>) -> bool {
        body.is_some_and(|body| match self {
            Self::Any => true,
            Self::Tags(tags) => {
                let own = [NamedTag::Current(ETag::of(body)), NamedTag::Former(xxh3_64(body))];
                tags.iter().any(|tag| own.contains(tag))
            }
        })
    }
}

/// A proxy that compresses a reply makes its tag weak, or adds the encoding's name. The tag
/// still stands for the very same row, so it counts, also in `If-Match`.
fn digits_in(tag: &str) -> &str {
    let bare = tag.trim_start_matches("W/").trim_matches('"');
    bare.split_once('-').map_or(bare, |(digits, _encoding)| digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_matches_as_it_was_sent() {
        let tag = ETag::of(b"{}");
        let plain = String::from_utf8(tag.quoted().to_vec()).unwrap();
        for sent in [
            plain.clone(),
            tag.quoted_for_gzip(),
            format!("\"other\", {plain}"),
            format!("W/{plain}"),
            "*".into(),
        ] {
            assert!(tag.is_listed_in(&sent) && Precondition::parse(&sent).names(Some(b"{}")), "{sent}");
        }
        assert!(!ETag::of(b"[]").is_listed_in(&plain));
    }
}
