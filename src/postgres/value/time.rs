//! Dates and times are ISO 8601, and hold exactly the parts that their type keeps.
//!
//! Postgres takes much more. It reads `03.04.2024` by the session's date style and `today` by its
//! clock, gives a time without an offset the session's zone, and drops what a type has no room for.

use super::ValueFlaw;
use crate::model::WrittenTime;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Temporal {
    Date,
    Time,
    ZonedTime,
    Timestamp,
    ZonedTimestamp,
}

impl Temporal {
    pub(super) fn check(self, text: &str, digits: usize) -> Result<(), ValueFlaw> {
        let written = match self {
            Self::Time | Self::ZonedTime => WrittenTime::without_date(text),
            _ if ["infinity", "-infinity"].contains(&text) => return Ok(()),
            _ => WrittenTime::with_date(text.strip_suffix(" BC").unwrap_or(text)),
        };
        let is_zoned = matches!(self, Self::ZonedTime | Self::ZonedTimestamp);
        match written {
            Some(time) if time.has_offset() != is_zoned => Err(self.expected()),
            Some(time) if self == Self::Date && !time.is_midnight() => Err(self.expected()),
            Some(time) if time.digits_of_second() > digits => {
                Err(format!("keeps {digits} digits of a second"))
            }
            Some(_) => Ok(()),
            None => Err(self.expected()),
        }
    }

    fn expected(self) -> ValueFlaw {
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
