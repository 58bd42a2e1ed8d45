//! Reads the text of an `hstore` or a `tsvector` as Postgres does, to find what it would drop.
//!
//! Text that is malformed is left for Postgres to refuse.

use std::collections::{HashMap, HashSet};
use std::iter::{self, Peekable};
use std::str::Chars;

use super::{ValueFlaw, json};

const LAST_POSITION: u16 = 16_383;
const MOST_POSITIONS: usize = 256;

/// Of two pairs with one key, Postgres keeps only one.
pub fn check_hstore(text: &str) -> Result<(), ValueFlaw> {
    let (mut reader, mut keys) = (WordReader(text.chars().peekable()), HashSet::new());
    while let Some(key) = reader.word('"', '=') {
        if let Some(key) = keys.replace(key) {
            return Err(json::named_twice(&key));
        }
        reader.skip_past('>');
        reader.word('"', ',');
        reader.skip_past(',');
    }
    Ok(())
}

/// Postgres lowers a position that is too high, and drops those of a word that has too many.
pub fn check_tsvector(text: &str) -> Result<(), ValueFlaw> {
    let mut reader = WordReader(text.chars().peekable());
    let mut words: HashMap<String, HashSet<u16>> = HashMap::new();
    while let Some(word) = reader.word('\'', ':') {
        if reader.0.next_if_eq(&':').is_none() {
            continue;
        }
        let list: String = iter::from_fn(|| reader.0.next_if(|next| !is_space(*next))).collect();
        let positions = words.entry(word).or_default();
        for weighted in list.split(',') {
            let position = weighted.trim_end_matches(|weight: char| !weight.is_ascii_digit()).parse().ok();
            let position = position.filter(|position| *position <= LAST_POSITION);
            positions.insert(position.ok_or_else(|| format!("takes positions from 1 to {LAST_POSITION}"))?);
        }
        if positions.len() > MOST_POSITIONS {
            return Err(format!("takes at most {MOST_POSITIONS} positions for a word"));
        }
    }
    Ok(())
}

struct WordReader<'a>(Peekable<Chars<'a>>);

impl WordReader<'_> {
    /// The next word, without its quotes and backslashes. A bare one ends before a space or `end`.
    fn word(&mut self, quote: char, end: char) -> Option<String> {
        while self.0.next_if(|next| is_space(*next)).is_some() {}
        let is_quoted = self.0.next_if_eq(&quote).is_some();
        let mut word = String::new();
        loop {
            match self.0.next()? {
                '\\' => word.extend(self.0.next()),
                // Within quotes, two of them stand for one.
                next if is_quoted && next == quote && self.0.next_if_eq(&quote).is_none() => {
                    return Some(word);
                }
                next => word.push(next),
            }
            if !is_quoted && self.0.peek().is_none_or(|next| *next == end || is_space(*next)) {
                return Some(word);
            }
        }
    }

    fn skip_past(&mut self, separator: char) {
        self.0.find(|next| *next == separator);
    }
}

fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}
