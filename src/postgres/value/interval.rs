//! An interval is ISO 8601, or numbers with their units as Postgres prints them.
//!
//! Postgres would also guess the unit of `5` and `1:30`, spread the sign of `-1 day 2 hours` by
//! the session's style, take half a month for 15 days, and drop the fields that a column leaves out.

use super::ValueFlaw;
use crate::model::is_digits;

const SECOND: i128 = 1_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;

/// Postgres reads each number of the ISO form as a float, which keeps no more digits than this.
const ISO_DIGITS: usize = 15;

/// The bits that a column's modifier has for its fields.
const HAS_MONTH: i32 = 1 << 17;
const HAS_DAY: i32 = 1 << 19;
const HAS_HOUR: i32 = 1 << 26;
const HAS_MINUTE: i32 = 1 << 27;
const HAS_SECOND: i32 = 1 << 28;
/// The rest of the modifier is the number of digits in a second's fraction.
const DIGITS: i32 = 0xffff;

/// Postgres keeps these three apart, as none is a fixed number of another.
#[derive(Debug, Default, PartialEq)]
struct Interval {
    months: i128,
    days: i128,
    microseconds: i128,
}

pub(super) fn check(text: &str, modifier: i32) -> Result<(), ValueFlaw> {
    if ["infinity", "-infinity"].contains(&text) {
        return Ok(());
    }
    let interval = match text.strip_prefix('P') {
        Some(fields)
            if fields.split(char::is_alphabetic).any(|number| significant_digits(number) > ISO_DIGITS) =>
        {
            return Err(format!(
                "takes at most {ISO_DIGITS} significant digits in each number of an ISO 8601 duration"
            ));
        }
        Some(fields) => iso(fields),
        None => with_units(text),
    };
    match interval {
        Some(interval) if interval.fits(modifier) => Ok(()),
        Some(_) => Err("does not keep so small a unit of time".into()),
        None => {
            Err("takes an ISO 8601 duration of whole months, days and microseconds, such as \"P1DT2H30M\""
                .into())
        }
    }
}

fn significant_digits(number: &str) -> usize {
    number.trim_matches(['+', '-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

fn iso(fields: &str) -> Option<Interval> {
    let mut interval = Interval::default();
    let (date, time) = fields.split_once('T').unwrap_or((fields, ""));
    for (fields, meaning_of_m) in [(date, "month"), (time, "minute")] {
        for field in fields.split_inclusive(|letter: char| letter.is_ascii_uppercase()) {
            let (number, unit) = field.split_at_checked(field.len() - 1)?;
            interval.add(number, if unit == "M" { meaning_of_m } else { unit })?;
        }
    }
    Some(interval)
}

fn with_units(text: &str) -> Option<Interval> {
    let (mut interval, mut signs) = (Interval::default(), Vec::new());
    let mut words = text.split_whitespace();
    while let Some(word) = words.next() {
        let sign = word.chars().next().filter(|sign| matches!(sign, '+' | '-'));
        signs.push(sign);
        if let [hours, minutes, seconds] = word.split(':').collect::<Vec<_>>()[..] {
            if hours.contains('.') || minutes.contains('.') {
                return None;
            }
            let sign = sign.unwrap_or('+');
            interval.add(hours, "hour")?;
            interval.add(&format!("{sign}{minutes}"), "minute")?;
            interval.add(&format!("{sign}{seconds}"), "second")?;
        } else if let Some(start) = word.find(char::is_alphabetic) {
            interval.add(&word[..start], &word[start..])?;
        } else {
            interval.add(word, words.next()?)?;
        }
    }
    let (first, others) = signs.split_first()?;
    let sign_may_spread = *first == Some('-') && !others.is_empty() && others.iter().all(Option::is_none);
    (!sign_may_spread).then_some(interval)
}

impl Interval {
    fn add(&mut self, number: &str, unit: &str) -> Option<()> {
        let (total, size) = match unit.to_ascii_lowercase().as_str() {
            "y" | "yr" | "yrs" | "year" | "years" => (&mut self.months, 12),
            "mon" | "mons" | "month" | "months" => (&mut self.months, 1),
            "w" | "week" | "weeks" => (&mut self.days, 7),
            "d" | "day" | "days" => (&mut self.days, 1),
            "h" | "hr" | "hrs" | "hour" | "hours" => (&mut self.microseconds, HOUR),
            "min" | "mins" | "minute" | "minutes" => (&mut self.microseconds, MINUTE),
            "s" | "sec" | "secs" | "second" | "seconds" => (&mut self.microseconds, SECOND),
            "ms" | "millisecond" | "milliseconds" => (&mut self.microseconds, 1000),
            "us" | "microsecond" | "microseconds" => (&mut self.microseconds, 1),
            _ => return None,
        };
        *total = total.checked_add(times(number, size)?)?;
        Some(())
    }

    fn fits(&self, modifier: i32) -> bool {
        let has = |field| modifier & field != 0;
        let step = if has(HAS_SECOND) {
            10_i128.pow(6_u32.saturating_sub((modifier & DIGITS).cast_unsigned()))
        } else if has(HAS_MINUTE) {
            MINUTE
        } else if has(HAS_HOUR) {
            HOUR
        } else {
            let days_fit = has(HAS_DAY) || self.days == 0;
            let months_fit = has(HAS_DAY | HAS_MONTH) || self.months % 12 == 0;
            return self.microseconds == 0 && days_fit && months_fit;
        };
        self.microseconds % step == 0
    }
}

/// A decimal `number` times `size`, if that is a whole number.
fn times(number: &str, size: i128) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok().filter(|_| is_digits(fraction))?;
    let (product, divisor) =
        (digits.checked_mul(size)?, 10_i128.checked_pow(fraction.len().try_into().ok()?)?);
    (product % divisor == 0).then_some(product / divisor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_the_same_fields() {
        let expected = Some(Interval { months: -10, days: 3, microseconds: -(30 * MINUTE + SECOND / 2) });
        assert_eq!(with_units("-1 years +2 mons 3 days -00:30:00.5"), expected);
        assert_eq!(iso("-1Y2M3DT-30M-0.5S"), expected);
        for unclear in ["", "5", "1:30", "-1 day 2 hours", "0.5 days", "1 day ago", "Pé", "P1", "1e3 s"] {
            assert!(check(unclear, -1).is_err(), "{unclear}");
        }
    }
}
