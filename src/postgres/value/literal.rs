//! Checks a value in its type's own text, for what Postgres would change without a word.

use std::net::IpAddr;

use super::{ValueFindings, ValueFlaw, ValueForm, interval, json, words};

const NAME_BYTES: usize = 63;

/// As an element of an array, a field of a composite, or a key or value of an hstore.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

pub fn check(form: &ValueForm, text: &str, findings: &mut ValueFindings) -> Result<(), ValueFlaw> {
    match form {
        // Postgres refuses a text that is too long, unless the excess is spaces.
        ValueForm::Text { most: Some(most) }
            if text.chars().count() > *most && text.trim_end_matches(' ').chars().count() <= *most =>
        {
            Err(format!("takes at most {most} characters"))
        }
        ValueForm::Name if text.len() > NAME_BYTES => Err(format!("takes at most {NAME_BYTES} bytes")),
        ValueForm::Byte if !is_one_byte(text) => Err("takes a single byte".into()),
        ValueForm::Unsigned { most } if !is_unsigned(text, *most) => {
            Err(format!("takes a whole number from 0 to {most}"))
        }
        ValueForm::Cidr if !text.contains('/') && text.parse::<IpAddr>().is_err() => {
            Err("takes a network with its length, such as \"10.0.0.0/8\"".into())
        }
        ValueForm::Temporal { kind, digits } => kind.check(text.trim(), *digits),
        ValueForm::Interval { modifier } => interval::check(text.trim(), *modifier),
        ValueForm::Numeric { .. } => {
            findings.exponents += json::exponent(text);
            Ok(())
        }
        ValueForm::Json { is_binary, .. } => {
            findings.exponents += json::exponents(text);
            if *is_binary { json::check_names(text) } else { Ok(()) }
        }
        ValueForm::Hstore => words::check_hstore(text),
        ValueForm::Tsvector => words::check_tsvector(text),
        ValueForm::Tid if !is_tid(text) => Err("takes a block and an offset, such as \"(0,1)\"".into()),
        ValueForm::Money => {
            findings.amounts.push(text.into());
            Ok(())
        }
        ValueForm::Array { element, delimiter } => {
            let elements = &text[text.find('{').unwrap_or_default()..];
            let parts = split(elements, &['{', '}', *delimiter]);
            let mut given = parts.iter().filter(|part| !part.is_blank() && !part.is_word("NULL"));
            given.try_for_each(|part| check(element, part.trimmed(), findings))
        }
        ValueForm::Range(bound) => {
            let parts = split(text, &['{', '}', '[', ']', '(', ')', ',']);
            let mut given = parts.iter().filter(|part| !part.is_blank() && !part.is_word("empty"));
            given.try_for_each(|part| check(bound, &part.text, findings))
        }
        ValueForm::Composite(fields) => {
            let parts = split(text.trim_start().trim_start_matches('('), &[',', ')']);
            let mut given =
                fields.iter().zip(&parts).filter(|(_, part)| part.is_quoted || !part.text.is_empty());
            given.try_for_each(|((name, form), part)| {
                check(form, &part.text, findings).map_err(|flaw| format!("has a field {name:?} that {flaw}"))
            })
        }
        _ => Ok(()),
    }
}

/// A byte above 127 is printed as a backslash and three octal digits.
fn is_one_byte(text: &str) -> bool {
    matches!(text.as_bytes(), [] | [_] | [b'\\', b'2' | b'3', b'0'..=b'7', b'0'..=b'7'])
}

/// A leading zero would make the number octal.
fn is_unsigned(text: &str, most: u64) -> bool {
    text.parse::<u64>().is_ok_and(|number| number <= most && number.to_string() == text)
}

fn is_tid(text: &str) -> bool {
    let numbers = text.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')')?.split_once(','));
    numbers.is_some_and(|(block, offset)| {
        block.trim().parse::<u32>().is_ok() && offset.trim().parse::<u16>().is_ok()
    })
}

/// The text between two separators, without its quotes and backslashes.
#[derive(Default)]
struct LiteralPart {
    text: String,
    is_quoted: bool,
}

impl LiteralPart {
    fn trimmed(&self) -> &str {
        if self.is_quoted { &self.text } else { self.text.trim() }
    }

    fn is_blank(&self) -> bool {
        self.is_word("")
    }

    fn is_word(&self, word: &str) -> bool {
        !self.is_quoted && self.trimmed().eq_ignore_ascii_case(word)
    }
}

/// Splits as arrays, ranges and composites do. Text that is malformed is left for Postgres to refuse.
fn split(text: &str, separators: &[char]) -> Vec<LiteralPart> {
    let (mut parts, mut part, mut is_in_quotes) = (Vec::new(), LiteralPart::default(), false);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => part.text.extend(characters.next()),
            '"' if is_in_quotes && characters.next_if_eq(&'"').is_some() => part.text.push('"'),
            '"' => {
                if !part.is_quoted && part.is_blank() {
                    part.text.clear();
                }
                part.is_quoted = true;
                is_in_quotes = !is_in_quotes;
            }
            _ if !is_in_quotes && separators.contains(&character) => parts.push(std::mem::take(&mut part)),
            _ => part.text.push(character),
        }
    }
    parts.push(part);
    parts
}
