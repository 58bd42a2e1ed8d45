//! The one reader of dates and times, for keys, filters and written values.
//!
//! It takes only what has one meaning: ISO 8601, also with a space before the time or the offset and with `UTC`
//! for `Z`, as Swift and Ruby print it. Postgres reads each such text as jiff does. jiff judges the calendar
//! and the clock, but has no value for some that Postgres stores, such as the year 10000 and 24:00.

use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

/// The parts of a date and a time, as they were written. One that was left out is empty.
#[derive(Default)]
pub struct WrittenTime<'a> {
    date: &'a str,
    clock: &'a str,
    offset: &'a str,
}

impl<'a> WrittenTime<'a> {
    /// A date, which a time of day may follow.
    pub fn with_date(text: &'a str) -> Option<Self> {
        let (date, rest) = match text.split_once(['T', 't', ' ']) {
            Some((date, time)) => (date, Self::without_date(time)?),
            None => (text, Self::default()),
        };
        matches!(widths(date, '-')?[..], [4..=7, 2, 2] | [8]).then_some(Self { date, ..rest })
    }

    /// A time of day, which an offset may follow.
    pub fn without_date(text: &'a str) -> Option<Self> {
        let end = text.find(|character| !matches!(character, '0'..='9' | ':' | '.')).unwrap_or(text.len());
        let (clock, offset) = text.split_at(end);
        let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
        let has_seconds = match widths(whole, ':')?[..] {
            [2, 2, 2] | [6] => true,
            // With a fraction, Postgres would take these for minutes and seconds.
            [2, 2] | [4] if whole == clock => false,
            _ => return None,
        };
        // Postgres would move a leap second into the next minute, and jiff into the second before.
        if has_seconds && whole.ends_with("60") || !is_digits(fraction) {
            return None;
        }
        let offset = match offset.trim_start() {
            "" => "",
            "Z" | "z" | "UTC" => "Z",
            signed => match widths(signed.strip_prefix(['+', '-'])?, ':')?[..] {
                [2 | 4] | [2, 2] | [2, 2, 2] => signed,
                _ => return None,
            },
        };
        Some(Self { date: "", clock, offset })
    }

    pub fn has_offset(&self) -> bool {
        !self.offset.is_empty()
    }

    pub fn is_midnight(&self) -> bool {
        self.clock.bytes().all(|byte| matches!(byte, b'0' | b':' | b'.'))
    }

    /// How many digits its fraction of a second has, without the zeros at the end.
    pub fn digits_of_second(&self) -> usize {
        self.clock.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len())
    }

    /// `None` unless it is a day of the years 1 to 9999.
    pub fn date(&self) -> Option<Date> {
        self.date.parse().ok().filter(|date: &Date| date.year() > 0)
    }

    /// The time of day and the offset. Where they were left out, they are midnight and UTC.
    pub fn time(&self) -> Option<(Time, Offset)> {
        let clock = if self.clock.is_empty() { "00:00" } else { self.clock };
        // jiff reads an offset only after a date.
        let text = format!("2000-01-01T{clock}{}", self.offset);
        let pieces = Pieces::parse(&text).ok()?;
        Some((pieces.time()?, pieces.to_numeric_offset().unwrap_or(Offset::UTC)))
    }
}

/// How many digits each part has, if there is nothing but digits between the separators.
fn widths(text: &str, separator: char) -> Option<Vec<usize>> {
    text.split(separator).map(|part| is_digits(part).then_some(part.len())).collect()
}

pub fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
