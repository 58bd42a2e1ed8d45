//! An entry as bytes in Redis. Whatever does not decode is a miss.
//!
//! ```text
//! checksum 8 │ epoch 8 │ position 8 │ expiry 8 │ flags 1 │ tags 2 │ each tag 8 │ page │ end 8 │ owner's length 4 │ owner │ body
//! ```
//!
//! Only a list has a page: its rows 4, whether there are more 1, and the total 8, which is -1 if not counted.
//! Only an entry that the clock can change has an end.
//! Numbers are big-endian; `lua/fetch.lua` reads the three after the checksum. The checksum is
//! seeded with the key, so an entry is never taken for another key's.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::{Epoch, Moment, Page, Position, Row, Stamp, Tag};

/// Part of every entry's key, so that releases with different formats never meet.
pub(super) const FORMAT: u8 = 4;
const COMPRESS_FROM: usize = 1024;

const FOUND: u8 = 1;
const OWNED: u8 = 2;
const COMPRESSED: u8 = 4;
const PAGED: u8 = 8;
const ENDING: u8 = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub stamp: Stamp,
    /// The logical expiry, in milliseconds of Unix time.
    pub expires_at: u64,
    /// `None` says that there is no such row.
    pub row: Option<Row>,
    /// With none, its tag is its key.
    pub tags: Box<[Tag]>,
    /// When the clock may change its answer. If it ever may, it has tags.
    pub ends_at: Moment,
}

impl Record {
    pub(super) fn encode(&self, key: &[u8]) -> Bytes {
        let owner = self.row.as_ref().and_then(|row| row.owner.as_deref());
        let mut body = Cow::from(self.row.as_ref().map_or(&[][..], |row| &row.body));
        let mut flags = if self.row.is_some() { FOUND } else { 0 } | if owner.is_some() { OWNED } else { 0 };
        let page = self.row.as_ref().and_then(|row| row.page);
        if page.is_some() {
            flags |= PAGED;
        }
        if self.ends_at != Moment::NEVER {
            flags |= ENDING;
        }
        if body.len() >= COMPRESS_FROM {
            body = lz4_flex::block::compress_prepend_size(&body).into();
            flags |= COMPRESSED;
        }
        let owner = owner.unwrap_or_default().as_bytes();
        let mut bytes = Vec::with_capacity(60 + size_of_val(&*self.tags) + owner.len() + body.len());
        for number in [0, self.stamp.epoch.0, self.stamp.position.0, self.expires_at] {
            bytes.put_u64(number);
        }
        bytes.put_u8(flags);
        bytes.put_u16(self.tags.len() as u16);
        self.tags.iter().for_each(|tag| bytes.put_u64(tag.0));
        if let Some(Page { rows, has_more, total }) = page {
            bytes.put_u32(rows);
            bytes.put_u8(has_more.into());
            bytes.put_i64(total.map_or(-1, u64::cast_signed));
        }
        if flags & ENDING != 0 {
            bytes.put_i64(self.ends_at.0);
        }
        bytes.put_u32(owner.len() as u32);
        bytes.put_slice(owner);
        bytes.put_slice(&body);
        let checksum = checksum(key, &bytes[8..]);
        bytes[..8].copy_from_slice(&checksum.to_be_bytes());
        bytes.into()
    }

    pub(super) fn decode(key: &[u8], mut bytes: &[u8]) -> Option<Self> {
        if bytes.try_get_u64().ok()? != checksum(key, bytes) {
            return None;
        }
        let stamp =
            Stamp { epoch: Epoch(bytes.try_get_u64().ok()?), position: Position(bytes.try_get_u64().ok()?) };
        let expires_at = bytes.try_get_u64().ok()?;
        let flags = bytes.try_get_u8().ok()?;
        let tag_count = bytes.try_get_u16().ok()?;
        let tags = (0..tag_count).map(|_| bytes.try_get_u64().ok().map(Tag)).collect::<Option<_>>()?;
        let mut page = None;
        if flags & PAGED != 0 {
            let (rows, has_more) = (bytes.try_get_u32().ok()?, bytes.try_get_u8().ok()? != 0);
            page = Some(Page { rows, has_more, total: bytes.try_get_i64().ok()?.try_into().ok() });
        }
        let ends_at = if flags & ENDING != 0 { Moment(bytes.try_get_i64().ok()?) } else { Moment::NEVER };
        let owner_length = bytes.try_get_u32().ok()?;
        let (owner, body) = bytes.split_at_checked(owner_length as usize)?;
        let owner = (flags & OWNED != 0).then_some(str::from_utf8(owner).ok()?.into());
        let body = match flags & COMPRESSED {
            0 => body.into(),
            _ => lz4_flex::block::decompress_size_prepended(body).ok()?.into(),
        };
        Some(Self {
            stamp,
            expires_at,
            row: (flags & FOUND != 0).then_some(Row { body, owner, page }),
            tags,
            ends_at,
        })
    }
}

fn checksum(key: &[u8], rest: &[u8]) -> u64 {
    xxh3_64_with_seed(rest, xxh3_64(key))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn records() -> impl Strategy<Value = Record> {
        let page = any::<(u32, bool, Option<u32>)>().prop_map(|(rows, has_more, total)| Page {
            rows,
            has_more,
            total: total.map(u64::from),
        });
        let row = ("[a-c]{0,3000}", proptest::option::of(".{0,9}"), proptest::option::of(page));
        let tags = prop::collection::vec(any::<u64>().prop_map(Tag), 0..3);
        (any::<[u64; 3]>(), proptest::option::of(row), tags, any::<Option<i64>>()).prop_map(
            |([epoch, position, expires_at], row, tags, end)| Record {
                ends_at: end.map_or(Moment::NEVER, Moment),
                stamp: Stamp { epoch: Epoch(epoch), position: Position(position) },
                expires_at,
                tags: tags.into(),
                row: row.map(|(body, owner, page)| Row {
                    page,
                    body: body.into_bytes().into(),
                    owner: owner.map(Into::into),
                }),
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_record_decodes_only_whole_and_under_its_own_key(record in records(), place: prop::sample::Index) {
            let mut bytes = record.encode(b"key").to_vec();
            prop_assert_eq!(Record::decode(b"key", &bytes), Some(record));
            prop_assert_eq!(Record::decode(b"other", &bytes), None);
            let place = place.index(bytes.len());
            prop_assert_eq!(Record::decode(b"key", &bytes[..place]), None);
            bytes[place] ^= 1;
            prop_assert_eq!(Record::decode(b"key", &bytes), None);
        }
    }
}
