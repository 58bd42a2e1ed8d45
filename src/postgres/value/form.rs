//! What a type is made of, down to the scalars, and how a value in JSON becomes its text.

use serde_json::value::RawValue;

use super::{
    FieldPath, Literal, Members, Temporal, ValueFindings, ValueFlaw, ValueSpelling, is_same, json, literal,
    whole,
};

/// A domain has the form of the type under it.
#[derive(Debug, Clone, Default)]
pub enum ValueForm {
    Boolean,
    Integer,
    Float,
    Numeric {
        /// The column sets the scale. Otherwise each value keeps its own, and 1.50 is not 1.5.
        has_scale: bool,
    },
    /// `oid`, `xid` and the like, which wrap around or read junk as 0.
    Unsigned {
        most: u64,
    },
    Money,
    /// `varchar(n)` or `char(n)`.
    Text {
        most: Option<usize>,
    },
    Name,
    /// `"char"`.
    Byte,
    Cidr,
    Temporal {
        kind: Temporal,
        /// How many digits a second's fraction keeps.
        digits: usize,
    },
    Interval {
        modifier: i32,
    },
    Json {
        is_binary: bool,
        /// It cannot be NULL, so `null` is JSON's own.
        is_required: bool,
    },
    Hstore,
    Tsvector,
    Tid,
    /// `int2vector` or `oidvector`.
    Vector,
    Array {
        element: Box<ValueForm>,
        delimiter: char,
    },
    Composite(Vec<(String, ValueForm)>),
    /// A range or a multirange of these.
    Range(Box<ValueForm>),
    /// It has its own cast to JSON, as PostGIS's `geometry` does.
    Custom,
    /// It may not be able to read what it prints.
    Internal,
    /// It reads a string exactly, or refuses it.
    #[default]
    Other,
}

impl ValueForm {
    /// The form under any arrays.
    pub fn innermost(&self) -> &Self {
        match self {
            Self::Array { element, .. } => element.innermost(),
            _ => self,
        }
    }

    pub fn literal(&self, value: &RawValue, spelling: ValueSpelling) -> Result<Literal, ValueFlaw> {
        let mut findings = ValueFindings::default();
        let text = self.text_of(value, spelling, &mut findings)?;
        Ok(Literal { text, findings })
    }

    fn text_of(
        &self,
        value: &RawValue,
        spelling: ValueSpelling,
        findings: &mut ValueFindings,
    ) -> Result<Option<String>, ValueFlaw> {
        let source = value.get();
        let first = source.chars().next().unwrap_or_default();
        let is_spelled = first == '"' && spelling == ValueSpelling::Text;
        let text = match (self, first) {
            (Self::Json { is_required: true, .. }, 'n') => source.into(),
            (_, 'n') => return Ok(None),
            _ if is_spelled => json::string(value)?,
            (Self::Json { .. }, _) => source.into(),
            (Self::Array { element, delimiter }, '[') => {
                return Ok(Some(element.array(value, *delimiter, spelling, findings)?.0));
            }
            (Self::Composite(fields), '{') => return composite(fields, value, findings).map(Some),
            (Self::Hstore, '{') => return hstore(value).map(Some),
            (Self::Vector, '[') => vector(value)?,
            (Self::Boolean, 't' | 'f') | (Self::Float | Self::Numeric { .. }, '-' | '0'..='9') => {
                source.into()
            }
            (Self::Integer, '-' | '0'..='9') => {
                whole(source).map_or(source.into(), |whole| whole.to_string())
            }
            (Self::Array { .. } | Self::Vector | Self::Boolean, _) => return Err(self.expected()),
            (_, '"') => json::string(value)?,
            (Self::Custom, _) => source.into(),
            _ => return Err(self.expected()),
        };
        literal::check(self, &text, findings)?;
        Ok(Some(text))
    }

    fn expected(&self) -> ValueFlaw {
        match self {
            Self::Array { .. } | Self::Vector => "takes an array",
            Self::Composite(_) | Self::Hstore => "takes an object",
            Self::Integer | Self::Float | Self::Numeric { .. } => "takes a number",
            Self::Boolean => "takes true or false",
            _ => "takes a string",
        }
        .into()
    }

    /// The literal of an array of these, and the length of each of its dimensions.
    fn array(
        &self,
        value: &RawValue,
        delimiter: char,
        spelling: ValueSpelling,
        findings: &mut ValueFindings,
    ) -> Result<(String, Vec<usize>), ValueFlaw> {
        // Where an element can be an array itself, an inner array is an element and not a dimension.
        let has_dimensions = !self.may_be_an_array() || spelling == ValueSpelling::Text;
        let (mut parts, mut inner_lengths) = (Vec::new(), None);
        for item in json::items(value)? {
            let (part, lengths) = if has_dimensions && item.get().starts_with('[') {
                self.array(item, delimiter, spelling, findings)?
            } else {
                let text = self.text_of(item, spelling, findings)?;
                (text.as_deref().map_or("NULL".into(), literal::quoted), Vec::new())
            };
            if lengths.contains(&0) || *inner_lengths.get_or_insert(lengths.clone()) != lengths {
                return Err("takes inner arrays only if all have one length, which is not 0".into());
            }
            parts.push(part);
        }
        let lengths = [vec![parts.len()], inner_lengths.unwrap_or_default()].concat();
        Ok((format!("{{{}}}", parts.join(&delimiter.to_string())), lengths))
    }

    /// The parts of the value `before` that a merge `patch` sets, each as the names of the composite
    /// fields that lead to it. An empty path is the whole value.
    pub fn patched_paths(&self, before: &RawValue, patch: &RawValue) -> Result<Vec<FieldPath>, ValueFlaw> {
        let are_objects = before.get().starts_with('{') && patch.get().starts_with('{');
        let (Self::Composite(fields), true) = (self, are_objects) else { return Ok(vec![FieldPath::new()]) };
        let (before, patch) = (Members::of(before)?.by_name()?, Members::of(patch)?.by_name()?);
        let mut paths = Vec::new();
        for (name, form) in fields {
            let Some(patch) = patch.get(name) else { continue };
            for inner in form.patched_paths(before.get(name).unwrap_or(&RawValue::NULL), patch)? {
                paths.push([vec![name.clone()], inner].concat());
            }
        }
        Ok(paths)
    }

    /// Whether `value` may be how a read renders a stored value that converting it would not give
    /// back. JSON shows no array's bounds, for example, and shows NULL and JSON's null alike.
    pub fn may_hide_a_part(&self, value: &RawValue, spelling: ValueSpelling) -> bool {
        match self {
            Self::Json { is_binary, .. } => !is_binary || value.get() == "null",
            Self::Array { .. } | Self::Composite(_) | Self::Custom | Self::Internal => true,
            Self::Text { .. } => spelling == ValueSpelling::Text,
            _ => false,
        }
    }

    /// Whether `sent` is what a read renders as `served`, in any spelling that this type stores alike.
    pub fn is_unchanged(&self, sent: &RawValue, served: &RawValue, spelling: ValueSpelling) -> bool {
        if sent.get() == served.get() {
            return true;
        }
        if spelling == ValueSpelling::Text {
            return is_same(sent, served);
        }
        match (self, sent.get().chars().next()) {
            // These keep their text, so another order, spacing or scale is another value.
            (Self::Json { is_binary: false, .. } | Self::Numeric { has_scale: false }, _) => false,
            (Self::Json { .. }, Some('[')) => {
                json::items_match(sent, served, |a, b| self.is_unchanged(a, b, spelling))
            }
            (Self::Json { .. }, Some('{')) => {
                json::members_match(sent, served, |_, a, b| self.is_unchanged(a, b, spelling))
            }
            // A number in `jsonb` keeps its scale too.
            (Self::Json { .. }, Some('-' | '0'..='9')) => false,
            (Self::Array { element, .. }, _) => json::items_match(sent, served, |a, b| {
                let is_dimension = a.get().starts_with('[') && !element.may_be_an_array();
                let form = if is_dimension { self } else { element };
                form.is_unchanged(a, b, spelling)
            }),
            (Self::Composite(fields), _) => json::members_match(sent, served, |name, a, b| {
                fields.iter().any(|(field, form)| field == name && form.is_unchanged(a, b, spelling))
            }),
            // A float tells -0 from 0.
            (Self::Float, first) => {
                is_same(sent, served) && (first == Some('-')) == served.get().starts_with('-')
            }
            _ => is_same(sent, served),
        }
    }

    /// Whether a read may render one such value as a JSON array.
    fn may_be_an_array(&self) -> bool {
        matches!(self, Self::Json { .. } | Self::Array { .. } | Self::Vector)
    }
}

fn composite(
    fields: &[(String, ValueForm)],
    value: &RawValue,
    findings: &mut ValueFindings,
) -> Result<String, ValueFlaw> {
    let mut members = Members::of(value)?.by_name()?;
    let mut parts = Vec::new();
    for (name, form) in fields {
        let text = match members.remove(name) {
            Some(member) => form.text_of(member, ValueSpelling::Json, findings),
            None => Ok(None),
        };
        let text = text.map_err(|flaw| format!("has a field {name:?} that {flaw}"))?;
        parts.push(text.as_deref().map(literal::quoted).unwrap_or_default());
    }
    match members.keys().next() {
        Some(unknown) => Err(format!("has no field \"{unknown:.64}\"")),
        None => Ok(format!("({})", parts.join(","))),
    }
}

fn hstore(value: &RawValue) -> Result<String, ValueFlaw> {
    let mut pairs = Vec::new();
    for (key, member) in Members::of(value)?.by_name()? {
        let text = ValueForm::Other.text_of(member, ValueSpelling::Json, &mut ValueFindings::default());
        let text = text.map_err(|_| "takes an object of strings")?;
        pairs.push(format!(
            "{}=>{}",
            literal::quoted(&key),
            text.as_deref().map_or("NULL".into(), literal::quoted)
        ));
    }
    Ok(pairs.join(","))
}

fn vector(value: &RawValue) -> Result<String, ValueFlaw> {
    let items = json::items(value)?;
    let numbers: Option<Vec<_>> = items.iter().map(|item| whole(item.get().trim_matches('"'))).collect();
    let numbers = numbers.ok_or("takes an array of whole numbers")?;
    Ok(numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(" "))
}
