//! What a function takes and gives, and the arguments of one call, checked as the values of filters are.

use serde::Serialize;
use serde_json::value::RawValue;

use super::{ValueKind, syntax};
use crate::analysis::names_the_clock;
use crate::limits::MOST_VALUES;

#[derive(Debug)]
pub struct Signature {
    /// Its inputs, in order.
    pub parameters: Vec<FunctionParameter>,
    pub returns_set: bool,
    /// Its result has no columns, so a value is shown without an object around it.
    pub is_bare: bool,
}

#[derive(Debug)]
pub struct FunctionParameter {
    pub name: String,
    pub kind: ValueKind,
    /// A POST gives its value as it stands, and not as a string.
    pub is_json: bool,
    /// It has no default.
    pub is_required: bool,
    /// A GET gives it once for each element.
    pub is_variadic: bool,
}

/// Values are in their canonical spelling.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub enum Argument {
    #[default]
    LeftOut,
    Null,
    One(String),
    Array(Vec<String>),
}

impl Argument {
    pub fn values(&self) -> &[String] {
        match self {
            Self::LeftOut | Self::Null => &[],
            Self::One(value) => std::slice::from_ref(value),
            Self::Array(values) => values,
        }
    }
}

impl FunctionParameter {
    /// From its text in a URL. `earlier` is what it has been given so far.
    pub(super) fn read(&self, text: &str, earlier: Argument) -> Result<Argument, String> {
        match (&self.kind, earlier) {
            (ValueKind::Array(element), earlier) if self.is_variadic => {
                elements(element, [earlier.values(), &[text.to_owned()]].concat())
            }
            (ValueKind::Array(element), Argument::LeftOut) => elements(
                element,
                syntax::array(text)
                    .ok_or("it takes an array in braces, such as {1,2}, of one level and without NULL")?,
            ),
            (kind, Argument::LeftOut) => check(kind, text).map(Argument::One),
            _ => Err("it is given twice".into()),
        }
    }

    /// From a member of a POST's body.
    pub(super) fn read_json(&self, json: &RawValue) -> Result<Argument, String> {
        match (&self.kind, serde_json::from_str::<Vec<&RawValue>>(json.get())) {
            _ if json.get() == "null" => Ok(Argument::Null),
            (kind, _) if self.is_json => check(kind, json.get()).map(Argument::One),
            (ValueKind::Array(element), Ok(items)) => {
                let element_text = |item: &RawValue| match item.get() {
                    "null" => Err("it takes an array without null".into()),
                    json if **element == ValueKind::Jsonb => Ok(json.into()),
                    json if json.starts_with('[') => Err("it takes an array of one level".into()),
                    _ => text_of(item),
                };
                elements(element, items.into_iter().map(element_text).collect::<Result<_, String>>()?)
            }
            _ => self.read(&text_of(json)?, Argument::LeftOut),
        }
    }

    /// Whether Postgres might take `argument` for a time such as `now`, on reading it or inside the function.
    pub(super) fn may_name_the_clock(&self, argument: &Argument) -> bool {
        let kind = if let ValueKind::Array(element) = &self.kind { element } else { &self.kind };
        // In JSON, an escape can spell any word.
        let may_name_it = |value: &String| names_the_clock(value) || value.contains("\\u");
        !matches!(kind, ValueKind::Key(_)) && argument.values().iter().any(may_name_it)
    }
}

/// What a string holds, and any other value as it is written.
fn text_of(json: &RawValue) -> Result<String, String> {
    if !json.get().starts_with('"') {
        return Ok(json.get().into());
    }
    serde_json::from_str(json.get()).map_err(|_| "its string is not valid Unicode".into())
}

fn check(kind: &ValueKind, text: &str) -> Result<String, String> {
    let canonical =
        kind.check(text).map_err(|expected| format!("it takes {expected}, and not \"{text:.40}\""))?;
    // A function can tell 1.50 from 1.5, which a filter cannot.
    Ok(if *kind == ValueKind::Decimal { text.trim().into() } else { canonical })
}

fn elements(kind: &ValueKind, texts: Vec<String>) -> Result<Argument, String> {
    if texts.len() > MOST_VALUES {
        return Err(format!("an argument takes at most {MOST_VALUES} values"));
    }
    texts.iter().map(|text| check(kind, text)).collect::<Result<_, _>>().map(Argument::Array)
}
