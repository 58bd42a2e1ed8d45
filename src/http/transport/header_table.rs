//! Empties the table of compressed headers that `h2` keeps for a connection.
//!
//! An entry of that table can be a slice of the buffer that it arrived in, so a hundred small entries
//! can keep 14 MiB alive. The server's settings therefore ask for a table of size 0. But `h2` shrinks
//! it only when a block of headers says so, and a client is free to leave that out.
//!
//! ```text
//! the client's frames → its acknowledgement of the settings → its next HEADERS → all the rest
//! └── the table may fill, and the budget pays for it ──┘      gets "size 0"      passes unread
//! ```
//!
//! After the acknowledgement, `h2` refuses to let the table grow again.

use std::io;

use crate::memory::{BUDGET, Share};

/// A client may send this much at no charge before it acknowledges: a window of data, and some heads.
const FREE_BYTES: usize = 96 << 10;
/// Buffers grow by doubling, and Huffman codes are decoded into a second one.
const KEPT_PER_BYTE: usize = 4;

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const LARGEST_PAYLOAD: usize = 16 << 10;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const ACK: u8 = 0x01;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
/// The instruction in HPACK that sets the table's size to 0. It may be repeated.
const SIZE_ZERO: u8 = 0x20;

#[derive(PartialEq)]
enum Phase {
    Unacknowledged,
    Acknowledged,
    /// The frame that is passing empties the table.
    Emptying,
}

/// Follows a client's frames until the table is empty for good.
pub struct HeaderTable {
    phase: Phase,
    /// The first bytes of a frame, which are held back until there are enough to judge it.
    start: Vec<u8>,
    /// How many bytes pass before the next frame starts.
    rest: usize,
    free_bytes: usize,
    share: Option<Share>,
}

impl HeaderTable {
    pub fn new() -> Self {
        Self {
            phase: Phase::Unacknowledged,
            start: Vec::new(),
            rest: PREFACE_BYTES,
            free_bytes: FREE_BYTES,
            share: None,
        }
    }

    /// Whether the table is empty once `h2` has read all that has passed.
    pub fn is_emptied(&self) -> bool {
        self.phase == Phase::Emptying && self.rest == 0
    }

    pub fn is_charged(&self) -> bool {
        self.share.is_some()
    }

    /// Takes bytes from the client, and returns those that `h2` is to read. An error ends the connection.
    pub fn pass(&mut self, mut input: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::with_capacity(input.len() + 1);
        while !input.is_empty() && !self.is_emptied() {
            let (bytes, later) = input.split_at(self.rest.clamp(1, input.len()));
            input = later;
            if self.phase == Phase::Unacknowledged {
                self.charge(bytes.len())?;
            }
            if self.rest > 0 {
                self.rest -= bytes.len();
                output.extend_from_slice(bytes);
            } else {
                self.start.extend_from_slice(bytes);
                if self.judge_start()? {
                    output.append(&mut self.start);
                }
            }
        }
        output.extend_from_slice(input);
        Ok(output)
    }

    fn charge(&mut self, count: usize) -> io::Result<()> {
        let charged = count.saturating_sub(self.free_bytes);
        self.free_bytes = self.free_bytes.saturating_sub(count);
        if charged > 0 {
            let more = BUDGET.spare(charged * KEPT_PER_BYTE).ok_or(io::ErrorKind::OutOfMemory)?;
            match &mut self.share {
                Some(share) => share.absorb(more),
                None => self.share = Some(more),
            }
        }
        Ok(())
    }

    /// Returns whether the frame may pass, which it may not while more of its start is needed.
    fn judge_start(&mut self) -> io::Result<bool> {
        let [high, middle, low, kind, flags, _, _, _, _, ..] = self.start[..] else { return Ok(false) };
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if kind == HEADERS && self.phase == Phase::Acknowledged {
            return self.add_size_zero(length, flags);
        }
        if kind == SETTINGS && flags & ACK != 0 {
            self.phase = Phase::Acknowledged;
        }
        self.rest = length;
        Ok(true)
    }

    /// Makes the block in a HEADERS frame begin with [`SIZE_ZERO`]. Returns like `judge_start`.
    fn add_size_zero(&mut self, length: usize, flags: u8) -> io::Result<bool> {
        let (padding, priority) =
            (usize::from(flags & PADDED != 0), if flags & PRIORITY != 0 { 5 } else { 0 });
        // A full frame has no room for another byte, so the client's own must be there.
        let is_full = length >= LARGEST_PAYLOAD;
        let needed = padding + priority + usize::from(is_full);
        let (head, payload) = self.start.split_at(FRAME_HEAD_BYTES);
        if payload.len() < needed.min(length) {
            return Ok(false);
        }
        // `h2` does not read the block of a stream that depends on itself.
        let is_skipped =
            length < needed || (priority > 0 && stream_id(&payload[padding..]) == stream_id(&head[5..]));
        if is_skipped || (is_full && payload.last() != Some(&SIZE_ZERO)) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if !is_full {
            self.start[..3].copy_from_slice(&(length as u32 + 1).to_be_bytes()[1..]);
            self.start.push(SIZE_ZERO);
        }
        self.phase = Phase::Emptying;
        self.rest = length - needed;
        Ok(true)
    }
}

/// The id in the first four bytes, whose first bit is no part of it.
fn stream_id(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().map(|id| u32::from_be_bytes(*id) & (u32::MAX >> 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// `middle` stands between an acknowledgement and a later request.
    fn conversation(middle: Vec<u8>) -> Vec<u8> {
        let request = frame(HEADERS, 0, &[0x82]);
        [vec![0; PREFACE_BYTES], request.clone(), frame(SETTINGS, ACK, &[]), middle, request].concat()
    }

    #[test]
    fn only_the_first_block_after_the_acknowledgement_changes_however_the_bytes_arrive() {
        let full = [SIZE_ZERO; LARGEST_PAYLOAD];
        for (flags, sent, read) in [
            (0, &[0x82][..], &[SIZE_ZERO, 0x82][..]),
            (0, &[], &[SIZE_ZERO]),
            (PADDED, &[1, SIZE_ZERO], &[1, SIZE_ZERO, SIZE_ZERO]),
            (PADDED | PRIORITY, &[0, 0, 0, 0, 3, 9, 0x82], &[0, 0, 0, 0, 3, 9, SIZE_ZERO, 0x82]),
            (0, &full, &full),
        ] {
            for size in [1, 2, 7, 8000] {
                let (mut table, input) = (HeaderTable::new(), conversation(frame(HEADERS, flags, sent)));
                let output: Vec<_> = input.chunks(size).flat_map(|part| table.pass(part).unwrap()).collect();
                assert!(table.is_emptied() && output == conversation(frame(HEADERS, flags, read)));
            }
        }
    }

    #[test]
    fn a_frame_that_would_leave_the_table_as_it_is_ends_the_connection() {
        for (flags, payload) in
            [(PRIORITY, &[128, 0, 0, 1, 9, 0x82][..]), (PRIORITY, &[0]), (0, &[0x82; LARGEST_PAYLOAD])]
        {
            assert!(HeaderTable::new().pass(&conversation(frame(HEADERS, flags, payload))).is_err());
        }
    }
}
