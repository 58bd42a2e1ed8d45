//! JSON that stays the client's text, so that no number is rounded on the way.
//!
//! The functions here recurse no deeper than a body is nested, which is limited.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::ValueFlaw;
use crate::limits::DEEPEST_JSON;
use crate::model::is_digits;

/// An object's members in their order, with any that share a name.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn of(value: &'a RawValue) -> Result<Self, ValueFlaw> {
        parse(value.get())
    }

    pub fn by_name(self) -> Result<BTreeMap<String, &'a RawValue>, ValueFlaw> {
        let mut members = BTreeMap::new();
        for (name, value) in self.0 {
            if members.contains_key(&name) {
                return Err(named_twice(&name));
            }
            members.insert(name, value);
        }
        Ok(members)
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, ValueFlaw> {
    serde_json::from_str(text).map_err(|error| format!("is not valid: {error}"))
}

pub fn string(value: &RawValue) -> Result<String, ValueFlaw> {
    parse(value.get())
}

pub fn items(value: &RawValue) -> Result<Vec<&RawValue>, ValueFlaw> {
    parse(value.get())
}

pub fn named_twice(name: &str) -> ValueFlaw {
    format!("names {:?} twice", name.chars().take(64).collect::<String>())
}

/// The integer that the JSON text `number` stands for. JSON does not tell 2.0 from 2.
pub fn whole(number: &str) -> Option<i64> {
    let (digits, fraction) = number.split_once('.').unwrap_or((number, ""));
    digits.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

/// A number's exponent without its sign, or 0 if it has none.
pub fn exponent(number: &str) -> u64 {
    let exponent = number.split_once(['e', 'E']).map_or("", |(_, exponent)| exponent);
    let digits = exponent.chars().filter_map(|digit| digit.to_digit(10));
    digits.fold(0_u32, |sum, digit| sum.saturating_mul(10).saturating_add(digit)).into()
}

/// The sum of [`exponent`] over all the numbers in a JSON text.
pub fn exponents(text: &str) -> u64 {
    let (mut outside_strings, mut is_in_string) = (String::new(), false);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '"' => is_in_string = !is_in_string,
            _ if !is_in_string => outside_strings.push(character),
            _ => {}
        }
    }
    // Between two commas there is at most one number, and `true` and `false` have no digits.
    outside_strings.split(',').map(exponent).sum()
}

/// Refuses an object with two members of one name, of which `jsonb` would keep only the last.
pub fn check_names(text: &str) -> Result<(), ValueFlaw> {
    // JSON that came inside a string has not been held to a body's depth yet.
    fn check(value: &RawValue, depth: usize) -> Result<(), ValueFlaw> {
        let inner = match value.get().chars().next() {
            Some('{' | '[') if depth == DEEPEST_JSON => {
                return Err(format!("is nested more than {DEEPEST_JSON} deep"));
            }
            Some('{') => Members::of(value)?.by_name()?.into_values().collect(),
            Some('[') => items(value)?,
            _ => Vec::new(),
        };
        inner.into_iter().try_for_each(|inner| check(inner, depth + 1))
    }
    check(parse(text)?, 0)
}

/// Whether two values are equal, whatever a client's parser has made of order, escapes and zeros.
pub fn is_same(one: &RawValue, other: &RawValue) -> bool {
    match one.get().chars().next() {
        _ if one.get() == other.get() => true,
        Some('{') => members_match(one, other, |_, a, b| is_same(a, b)),
        Some('[') => items_match(one, other, is_same),
        Some('"') => string(one).is_ok_and(|text| Ok(text) == string(other)),
        _ => decimal(one.get()).is_some_and(|number| Some(number) == decimal(other.get())),
    }
}

/// Whether both are arrays of one length, and each pair of items passes `test`.
pub fn items_match(one: &RawValue, other: &RawValue, test: impl Fn(&RawValue, &RawValue) -> bool) -> bool {
    let (Ok(one), Ok(other)) = (items(one), items(other)) else { return false };
    one.len() == other.len() && one.iter().zip(&other).all(|(a, b)| test(a, b))
}

/// Whether both are objects with the same names, and each name passes `test` with its two members.
pub fn members_match(
    one: &RawValue,
    other: &RawValue,
    test: impl Fn(&str, &RawValue, &RawValue) -> bool,
) -> bool {
    let members = |value| Members::of(value).and_then(Members::by_name);
    let (Ok(one), Ok(other)) = (members(one), members(other)) else { return false };
    one.keys().eq(other.keys()) && one.iter().zip(other.values()).all(|((name, a), b)| test(name, a, b))
}

/// A number as its significant digits with their sign, and its power of ten.
fn decimal(number: &str) -> Option<(String, i64)> {
    let (sign, number) = number.strip_prefix('-').map_or(("", number), |number| ("-", number));
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = Some(format!("{whole}{fraction}")).filter(|digits| is_digits(digits))?;
    let from_first = digits.trim_start_matches('0');
    if from_first.is_empty() {
        return Some((String::new(), 0));
    }
    let power = i64::from(exponent.parse::<i32>().ok()?) + from_first.len() as i64 - fraction.len() as i64;
    Some((format!("{sign}{}", from_first.trim_end_matches('0')), power))
}

/// Applies a JSON merge patch (RFC 7396).
pub fn merge(target: &RawValue, patch: &RawValue) -> Result<Box<RawValue>, ValueFlaw> {
    if !patch.get().starts_with('{') {
        return Ok(patch.to_owned());
    }
    let before = if target.get().starts_with('{') { Members::of(target)?.0 } else { Vec::new() };
    let mut pending = Members::of(patch)?.by_name()?;
    let added = Members::of(patch)?.0.into_iter().map(|(name, _)| (name, RawValue::NULL));
    let (mut after, mut places) = (Vec::new(), BTreeMap::new());
    for (name, value) in before {
        // Of two members with one name, the last is the one that counts.
        let place = *places.entry(name.clone()).or_insert(after.len());
        match after.get_mut(place) {
            Some(earlier) => *earlier = (name, value),
            None => after.push((name, value)),
        }
    }
    after.extend(added.filter(|(name, _)| !places.contains_key(name)));
    let mut members = Vec::new();
    for (name, value) in after {
        let value = match pending.remove(&name) {
            Some(removal) if removal.get() == "null" => continue,
            Some(patch) => merge(value, patch)?,
            None => value.to_owned(),
        };
        members.push(format!("{}:{value}", serde_json::Value::from(name)));
    }
    parse(&format!("{{{}}}", members.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(text: &str) -> &RawValue {
        parse(text).unwrap()
    }

    #[test]
    fn a_patch_merges_as_the_rfc_says() {
        for (target, patch, result) in [
            (r#"{"a":"b","b":1.10}"#, r#"{"a":null}"#, r#"{"b":1.10}"#),
            (r#"{"a":{"b":"c"}}"#, r#"{"a":{"b":"d","c":null}}"#, r#"{"a":{"b":"d"}}"#),
            (r#"{"a":[{"b":"c"}]}"#, r#"{"a":[1]}"#, r#"{"a":[1]}"#),
            (r#"{"e":null}"#, r#"{"a":1}"#, r#"{"e":null,"a":1}"#),
            ("[1,2]", r#"{"a":"b","c":null}"#, r#"{"a":"b"}"#),
            ("{}", r#"{"a":{"bb":{"ccc":null}}}"#, r#"{"a":{"bb":{}}}"#),
        ] {
            assert_eq!(merge(raw(target), raw(patch)).unwrap().get(), result);
        }
    }

    #[test]
    fn values_are_the_same_however_they_are_spelled_but_numbers_are_exact() {
        assert!(is_same(
            raw(r#"{"a": [9.50, 1e+30, 0.05], "b": "\u00e9"}"#),
            raw(r#"{"b":"é","a":[9.5,10E29,5e-2]}"#)
        ));
        for (one, other) in [
            ("9007199254740993", "9007199254740992"),
            ("1", "10"),
            ("1", "-1"),
            ("0", "null"),
            ("true", "false"),
        ] {
            assert!(!is_same(raw(one), raw(other)), "{one}");
        }
    }
}
