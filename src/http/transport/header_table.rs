//! Counts the memory that `h2`'s table of compressed headers may keep for a connection.
//!
//! The table holds 4 KiB. But an entry for a path or an authority is a slice of the buffer that it arrived in, so
//! a hundred small entries can keep 14 MiB alive. Asking for a smaller table is no cure, as some clients use the
//! whole one regardless. So this follows the client's frames, and notes what each block of headers may keep:
//!
//! ```text
//! … frames … │ a block that adds an entry │ … frames … │ another such block │
//!                                         └─ it keeps these bytes' buffers ─┘ but no more than its own
//! ```
//!
//! Requests that follow each other share buffers, so an ordinary client stays within its free bytes. All
//! connections share one allowance for the rest. A connection that it cannot pay for is ended, and so is one that is
//! idle while it holds some.

use std::collections::VecDeque;
use std::io;

use tokio::sync::{Semaphore, SemaphorePermit};

static ALLOWANCE: Semaphore = Semaphore::const_new(32 << 20);
/// Past this many unpaid bytes, a connection gets a GOAWAY.
const FREE_BYTES: usize = 192 << 10;
/// Past this many it is closed at once.
const MOST_UNPAID_BYTES: usize = 512 << 10;

const TABLE_BYTES: usize = 4096;
/// What an entry takes of the table beside its name and value.
const ENTRY_OVERHEAD: usize = 32;
/// Buffers grow by doubling, and Huffman codes are decoded into a second one.
const KEPT_PER_BYTE: usize = 4;

const PREFACE_BYTES: usize = 24;
const LARGEST_FRAME: usize = 16 << 10;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

pub struct HeaderTable {
    /// The head of the frame that is passing, as far as it has arrived.
    head: Vec<u8>,
    /// How many bytes pass before the next frame starts.
    rest: usize,
    /// The payload of a HEADERS frame, as far as it has arrived.
    block: Vec<u8>,
    /// The bytes that have passed since the last block that added an entry.
    passed: usize,
    /// The entries that have been added so far took at least this much of the table.
    added: usize,
    /// The blocks whose entries may still be in the table, and the sum of what they keep.
    blocks: VecDeque<KeepingBlock>,
    kept: usize,
    paid: Option<SemaphorePermit<'static>>,
}

struct KeepingBlock {
    kept: usize,
    /// Its entries have left the table once this much has been added in all.
    gone_at: usize,
}

/// What a block of headers does to the table.
struct Additions {
    /// Its entries take at least this much.
    bytes: usize,
    /// One of them may keep its buffer.
    keeps_buffer: bool,
}

impl HeaderTable {
    pub fn new() -> Self {
        let (head, block, blocks) = Default::default();
        Self { head, rest: PREFACE_BYTES, block, passed: 0, added: 0, blocks, kept: 0, paid: None }
    }

    pub fn holds_allowance(&self) -> bool {
        self.paid_bytes() > 0
    }

    /// Whether the connection should end, so that its client starts again with an empty table.
    pub fn is_too_large(&self) -> bool {
        self.unpaid() > FREE_BYTES
    }

    /// Follows the next bytes from the client. An error ends the connection.
    pub fn pass(&mut self, mut input: &[u8]) -> io::Result<()> {
        while !input.is_empty() {
            let wanted = if self.rest > 0 { self.rest } else { 9 - self.head.len() };
            let (bytes, later) = input.split_at(wanted.min(input.len()));
            input = later;
            self.passed += bytes.len();
            if self.rest > 0 {
                self.rest -= bytes.len();
                if self.head.get(3) == Some(&HEADERS) {
                    self.block.extend_from_slice(bytes);
                }
            } else {
                self.head.extend_from_slice(bytes);
                let [high, middle, low, _, _, _, _, _, _] = self.head[..] else { continue };
                self.rest = u32::from_be_bytes([0, high, middle, low]) as usize;
            }
            if self.rest == 0 {
                self.end_frame();
            }
        }
        if self.unpaid() > MOST_UNPAID_BYTES { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(()) }
    }

    fn end_frame(&mut self) {
        match self.head[..] {
            [_, _, _, HEADERS, flags, ..] => {
                let additions = additions(&self.block, flags);
                self.added += additions.as_ref().map_or(0, |additions| additions.bytes);
                if additions.is_none_or(|additions| additions.keeps_buffer) {
                    self.keep(self.passed.min(LARGEST_FRAME + self.block.len()));
                }
                self.settle();
            }
            // A block of several frames is not read, and counts whole.
            [_, _, _, CONTINUATION, ..] => {
                self.keep(self.passed);
                self.settle();
            }
            _ => {}
        }
        self.head.clear();
        self.block.clear();
        self.block.shrink_to(256);
    }

    fn keep(&mut self, received: usize) {
        let kept = received * KEPT_PER_BYTE;
        self.blocks.push_back(KeepingBlock { kept, gone_at: self.added + TABLE_BYTES });
        self.kept += kept;
        self.passed = 0;
    }

    /// Forgets the blocks whose entries have gone, and pays for the rest if it can.
    fn settle(&mut self) {
        while let Some(gone) = self.blocks.pop_front_if(|block| block.gone_at <= self.added) {
            self.kept -= gone.kept;
        }
        let (due, paid) = (self.kept.saturating_sub(FREE_BYTES), self.paid_bytes());
        match (&mut self.paid, due.checked_sub(paid)) {
            (_, Some(0)) | (None, None) => {}
            (Some(permit), None) => drop(permit.split(paid - due)),
            (permit, Some(more)) => match (permit.as_mut(), ALLOWANCE.try_acquire_many(more as u32)) {
                (Some(permit), Ok(more)) => permit.merge(more),
                (None, Ok(first)) => *permit = Some(first),
                (_, Err(_)) => {}
            },
        }
    }

    fn paid_bytes(&self) -> usize {
        self.paid.as_ref().map_or(0, SemaphorePermit::num_permits)
    }

    fn unpaid(&self) -> usize {
        self.kept.saturating_sub(self.paid_bytes())
    }
}

/// Reads the payload of a HEADERS frame, unless it is malformed or goes on in another. `h2` copies the values of
/// ordinary headers, so only a field whose name may be that of a pseudo-header keeps a buffer (RFC 7541, section 6).
fn additions(mut block: &[u8], flags: u8) -> Option<Additions> {
    const ORDINARY_NAMES: std::ops::RangeInclusive<usize> = 15..=61;
    if flags & END_HEADERS == 0 {
        return None;
    }
    let padding = if flags & PADDED == 0 { 0 } else { usize::from(*block.split_off_first()?) };
    block = block.get(if flags & PRIORITY == 0 { 0 } else { 5 }..block.len().checked_sub(padding)?)?;
    let mut additions = Additions { bytes: 0, keeps_buffer: false };
    while let Some(first) = block.first() {
        let (prefix, adds_entry) = match first.leading_zeros() {
            0 => (7, false),
            1 => (6, true),
            2 => (5, false),
            _ => (4, false),
        };
        let (name, mut text) = (integer(&mut block, prefix)?, 0);
        // A literal has a value, and a name of its own if it refers to none.
        let strings = if prefix % 2 == 1 { 0 } else { 1 + usize::from(name == 0) };
        for _ in 0..strings {
            let length = integer(&mut block, 7)?;
            (block, text) = (block.get(length..)?, text + length);
        }
        if adds_entry {
            // A Huffman code has at most 30 bits.
            additions.bytes += ENTRY_OVERHEAD + text / 4;
            additions.keeps_buffer |= !ORDINARY_NAMES.contains(&name);
        }
    }
    Some(additions)
}

/// Takes an integer that starts in the last `prefix` bits of a byte.
fn integer(block: &mut &[u8], prefix: u32) -> Option<usize> {
    let most_in_prefix = (1 << prefix) - 1;
    let mut value = usize::from(*block.split_off_first()?) & most_in_prefix;
    if value < most_in_prefix {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GET whose path is added to the table, and one whose path is not but whose token is.
    const ADDING: &[u8] = &[0x82, 0x86, 0x44, 2, b'/', b'a'];
    const PLAIN: &[u8] =
        &[0x20, 0x82, 0x86, 0x04, 2, b'/', b'a', 0x57, 1, 0x44, 0x00, 1, b'x', 1, 0x44, 0xbe];

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// What may be kept of `frames` when they come 200 times, however the bytes arrive.
    fn kept(frames: &[Vec<u8>]) -> usize {
        let input = [vec![0; PREFACE_BYTES], frames.concat().repeat(200)].concat();
        let [first, second] = [7, 8000].map(|size| {
            let mut table = HeaderTable::new();
            input.chunks(size).for_each(|part| table.pass(part).unwrap());
            table.kept
        });
        assert_eq!(first, second);
        first
    }

    #[test]
    fn a_block_keeps_the_bytes_before_it_only_if_it_adds_a_pseudo_header() {
        let (filler, request) = (frame(0, 0, &[0; 991]), |block| frame(HEADERS, END_HEADERS, block));
        let each = |received| received * KEPT_PER_BYTE * TABLE_BYTES / ENTRY_OVERHEAD;
        assert_eq!(kept(&[filler.clone(), request(PLAIN), frame(4, 1, &[])]), 0);
        assert_eq!(kept(&[request(ADDING)]), each(15));
        assert_eq!(kept(&[filler.clone(), request(ADDING)]), each(1015));
        assert_eq!(kept(&[filler.repeat(20), request(ADDING)]), each(LARGEST_FRAME + 6));
    }

    #[test]
    fn blocks_that_may_add_nothing_push_no_other_out_of_the_count() {
        let padded = frame(HEADERS, END_HEADERS | PADDED, &[1, 0x82, 0]);
        let adding = kept(&[padded.repeat(10), frame(HEADERS, END_HEADERS, ADDING)]);
        assert_eq!(adding, 135 * KEPT_PER_BYTE * TABLE_BYTES / ENTRY_OVERHEAD);
        let in_parts = [frame(HEADERS, 0, PLAIN), frame(CONTINUATION, END_HEADERS, &[0x82])];
        assert_eq!(kept(&in_parts), (PREFACE_BYTES + 200 * 35) * KEPT_PER_BYTE);
    }
}
