//! Dates and times are ISO 8601, and hold exactly the parts that their type keeps.
//!
//! Postgres takes much more. It reads `03.04.2024` by the session's date style and `today` by its
//! clock, gives a time without an offset the session's zone, and drops what a type has no room for.

use super::Flaw;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Temporal {
    Date,
    Time,
    ZonedTime,
    Timestamp,
    ZonedTimestamp,
}

#[derive(Default)]
struct Clock<'a> {
    is_midnight: bool,
    /// Of the second, without the zeros at its end.
    fraction: &'a str,
    has_offset: bool,
}

impl Temporal {
    pub(super) fn check(self, text: &str, digits: usize) -> Result<(), Flaw> {
        let clock = match self {
            Self::Time | Self::ZonedTime => clock(text),
            _ if ["infinity", "-infinity"].contains(&text) => return Ok(()),
            _ => date_and_clock(text.strip_suffix(" BC").unwrap_or(text)),
        };
        let is_zoned = matches!(self, Self::ZonedTime | Self::ZonedTimestamp);
        match clock {
            Some(clock) if clock.has_offset != is_zoned => Err(self.expected()),
            Some(clock) if self == Self::Date && !clock.is_midnight => Err(self.expected()),
            Some(clock) if clock.fraction.len() > digits => Err(format!("keeps {digits} digits of a second")),
            Some(_) => Ok(()),
            None => Err(self.expected()),
        }
    }

    fn expected(self) -> Flaw {
        let (what, example) = match self {
            Self::Date => ("date without a time", "2024-03-04"),
            Self::Time => ("time without an offset", "10:30:00"),
            Self::ZonedTime => ("time with an offset", "10:30:00+01:00"),
            Self::Timestamp => ("date and time without an offset", "2024-03-04T10:30:00"),
            Self::ZonedTimestamp => ("date and time with an offset", "2024-03-04T10:30:00Z"),
        };
        format!("takes an ISO 8601 {what}, such as {example:?}")
    }
}

fn date_and_clock(text: &str) -> Option<Clock<'_>> {
    let (date, clock) = match text.split_once(['T', 't', ' ']) {
        Some((date, time)) => (date, clock(time)?),
        None => (text, Clock { is_midnight: true, ..Clock::default() }),
    };
    matches!(widths(date, '-')?[..], [4..=7, 2, 2] | [8]).then_some(clock)
}

fn clock(text: &str) -> Option<Clock<'_>> {
    let end = text.find(|character| !matches!(character, '0'..='9' | ':' | '.')).unwrap_or(text.len());
    let (time, offset) = text.split_at(end);
    let (whole, fraction) = time.split_once('.').unwrap_or((time, ""));
    let has_seconds = match widths(whole, ':')?[..] {
        [2, 2, 2] | [6] => true,
        // With a fraction, Postgres would take these for minutes and seconds.
        [2, 2] | [4] if whole == time => false,
        _ => return None,
    };
    // Postgres would move a leap second into the next minute.
    if has_seconds && whole.ends_with("60") || !is_digits(fraction) {
        return None;
    }
    let has_offset = match offset.trim_start() {
        "" => false,
        "Z" | "z" | "UTC" => true,
        signed => match widths(signed.strip_prefix(['+', '-'])?, ':')?[..] {
            [2 | 4] | [2, 2] | [2, 2, 2] => true,
            _ => return None,
        },
    };
    let is_midnight = time.bytes().all(|byte| matches!(byte, b'0' | b':' | b'.'));
    Some(Clock { is_midnight, fraction: fraction.trim_end_matches('0'), has_offset })
}

/// How many digits each part has, if there is nothing but digits between the separators.
fn widths(text: &str, separator: char) -> Option<Vec<usize>> {
    text.split(separator).map(|part| is_digits(part).then_some(part.len())).collect()
}

pub(super) fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::Temporal::*;

    #[test]
    fn a_time_passes_only_with_the_parts_that_its_type_keeps() {
        for (text, fitting) in [
            ("2024-03-04", &[Date, Timestamp][..]),
            ("2024-03-04T00:00:00.000", &[Date, Timestamp]),
            ("12024-03-04 10:30", &[Timestamp]),
            ("0044-03-15T12:00:00+00:00 BC", &[ZonedTimestamp]),
            ("20240304T103000Z", &[ZonedTimestamp]),
            ("10:30:00.123000", &[Time]),
            ("10:30-05:45:10", &[ZonedTime]),
            ("infinity", &[Date, Timestamp, ZonedTimestamp]),
            ("10:30:00.1234", &[]),
            ("10:30.5", &[]),
            ("2024-03-04T", &[]),
            ("2024-03-04 10:30 PM", &[]),
            ("é", &[]),
            ("", &[]),
        ] {
            for kind in [Date, Time, ZonedTime, Timestamp, ZonedTimestamp] {
                assert_eq!(kind.check(text, 3).is_ok(), fitting.contains(&kind), "{text} as {kind:?}");
            }
        }
    }
}
