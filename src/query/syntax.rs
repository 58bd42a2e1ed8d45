//! The grammar of a query's parameters, once they are decoded. It knows no column and no resource.
//!
//! Each function gives either what it read, or a sentence that says where it stopped and what is allowed.

use winnow::ascii::{digit1, space0};
use winnow::combinator::{
    alt, cut_err, delimited, eof, fail, not, opt, peek, preceded, repeat, separated, terminated,
};
use winnow::error::{ContextError, ErrMode};
use winnow::token::{any, none_of, one_of, rest, take_till, take_while};
use winnow::{ModalResult, Parser};

use super::{JsonStep, Operand};
use crate::limits::{DEEPEST_EMBEDDING, DEEPEST_GROUP, LONGEST_JSON_PATH};

const SELECT: &str = "It takes *, columns, column->key, alias:column and alias:resource(...), four levels deep. \
                      Casts, spreads and aggregates are not offered";
const ORDER: &str = "It takes columns, column->key and embedded(column), each with an optional .asc or .desc, and \
                     then .nullsfirst or .nullslast";
const FILTER: &str = "A filter is written as column=operator.value, such as price=lt.50 or id=not.in.(1,2)";
const GROUP: &str = "A group is written as or=(price.lt.5,and(stock.gt.0,name.eq.\"a,b\")), at most 8 deep";
const NAME: &str = "A name is a column, or an embedded resource, a dot and a name. A JSON path such as ->a->>b may \
                    follow, with at most 8 steps";

const OPERATORS: &[&str] = &[
    "eq",
    "neq",
    "gt",
    "gte",
    "lt",
    "lte",
    "in",
    "is",
    "like",
    "ilike",
    "cs",
    "ov",
    "fts",
    "plfts",
    "phfts",
    "wfts",
    "match",
    "imatch",
    "isdistinct",
    "cd",
    "sl",
    "sr",
    "nxr",
    "nxl",
    "adj",
];

/// An item of `select`.
#[derive(Debug, Clone)]
pub enum Item {
    All,
    Column { alias: Option<String>, operand: Operand },
    Embedded(Embedding),
}

#[derive(Debug, Clone)]
pub struct Embedding {
    pub alias: Option<String>,
    pub name: String,
    /// What follows each `!`.
    pub hints: Vec<String>,
    pub items: Vec<Item>,
}

impl Embedding {
    /// Whether it shows nothing, however deep.
    pub fn is_empty(&self) -> bool {
        self.items.iter().all(|item| matches!(item, Item::Embedded(inner) if inner.is_empty()))
    }
}

/// An item of `order`.
#[derive(Debug)]
pub struct SortItem {
    /// The embedding whose column it is.
    pub embedding: Option<String>,
    pub operand: Operand,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

#[derive(Debug)]
pub enum Filter {
    Test { operand: Operand, operation: Operation },
    Group { is_negated: bool, is_or: bool, parts: Vec<Filter> },
}

/// What follows a filter's column, such as `not.fts(english).cat`.
#[derive(Debug)]
pub struct Operation {
    pub is_negated: bool,
    pub operator: String,
    /// What stands in parentheses after the operator.
    pub modifier: Option<String>,
    /// There is exactly one, unless the operator is `in`.
    pub values: Vec<String>,
}

pub fn select(text: &str) -> Result<Vec<Item>, String> {
    whole(text, |input: &mut &str| items(input, 0), SELECT)
}

pub fn order(text: &str) -> Result<Vec<SortItem>, String> {
    whole(text, separated(1.., sort, ','), ORDER)
}

/// The value of a parameter that is named after a column. All that follows its operator is the operand.
pub fn test(text: &str) -> Result<Operation, String> {
    whole(text, |input: &mut &str| operation(input, rest.map(String::from)), FILTER)
}

/// The value of `and` or `or`.
pub fn group(text: &str) -> Result<Vec<Filter>, String> {
    whole(text, |input: &mut &str| filters(input, 1), GROUP)
}

/// The name of a parameter: the names before its last dot, and what follows that.
pub fn path(text: &str) -> Result<(Vec<String>, Operand), String> {
    whole(text, (repeat(0.., terminated(name, '.')), operand), NAME)
}

pub fn is_filter(name: &str, value: &str) -> bool {
    let is_group = matches!(name.rsplit('.').next(), Some("and" | "or")) && value.starts_with('(');
    let operator = value.strip_prefix("not.").unwrap_or(value).split_once(['.', '(']);
    is_group || operator.is_some_and(|(operator, _)| OPERATORS.contains(&operator))
}

fn whole<'a, T>(
    text: &'a str,
    mut parser: impl Parser<&'a str, T, ErrMode<ContextError>>,
    grammar: &str,
) -> Result<T, String> {
    parser.parse(text).map_err(|error| match text.get(error.offset()..).unwrap_or_default() {
        "" => format!("it ends too early. {grammar}"),
        unread => format!("\"{unread:.40}\" cannot be read. {grammar}"),
    })
}

fn name(input: &mut &str) -> ModalResult<String> {
    let letters = take_while(1.., |letter: char| letter.is_alphanumeric() || "_$ ".contains(letter));
    let bare = repeat::<_, _, (), _, _>(1.., alt((letters.void(), dash))).take();
    delimited(space0, alt((quoted, bare.map(|name: &str| name.trim().to_owned()))), space0).parse_next(input)
}

/// One that starts no arrow.
fn dash(input: &mut &str) -> ModalResult<()> {
    terminated('-', not('>')).void().parse_next(input)
}

fn operand(input: &mut &str) -> ModalResult<Operand> {
    let inner = repeat(0..LONGEST_JSON_PATH, preceded(("->", not('>')), json_step));
    let last = opt(alt((
        preceded("->>", json_step).map(|step| (step, true)),
        preceded("->", json_step).map(|step| (step, false)),
    )));
    let (column, mut steps, last): (_, Vec<_>, _) =
        terminated((name, inner, last), space0).parse_next(input)?;
    let is_text = last.as_ref().is_some_and(|(_, is_text)| *is_text);
    steps.extend(last.map(|(step, _)| step));
    Ok(Operand { column, steps, is_text })
}

/// As in PostgREST, digits before a closing parenthesis are a key.
fn json_step(input: &mut &str) -> ModalResult<JsonStep> {
    let digits = terminated((opt('-'), digit1).take(), peek(alt(("->", ".", ",", eof))));
    let word = take_till(1.., ['(', '-', ':', '.', ',', '>', ')']).map(str::trim);
    let bare = separated(1.., word, dash).map(|words: Vec<_>| words.join("-"));
    let key = alt((quoted, bare)).verify(|key: &str| !key.contains('\0'));
    match opt(digits).parse_next(input)? {
        Some(digits) => digits.parse().map(JsonStep::Index).or_else(|_| cut_err(fail).parse_next(input)),
        None => key.map(JsonStep::Key).parse_next(input),
    }
}

/// Within double quotes, a backslash stands for the character after it.
fn quoted(input: &mut &str) -> ModalResult<String> {
    let letter = alt((none_of(['"', '\\']), preceded('\\', any)));
    delimited('"', repeat(0.., letter), '"').parse_next(input)
}

fn items(input: &mut &str, depth: usize) -> ModalResult<Vec<Item>> {
    let all = (space0, '*', space0).value(Item::All);
    separated(1.., cut_err(alt((all, |input: &mut &str| named_item(input, depth)))), ',').parse_next(input)
}

fn named_item(input: &mut &str, depth: usize) -> ModalResult<Item> {
    let (alias, operand) = (opt(terminated(name, (':', not(':')))), operand).parse_next(input)?;
    if !input.starts_with(['(', '!']) || !operand.steps.is_empty() {
        return Ok(Item::Column { alias, operand });
    }
    if depth == DEEPEST_EMBEDDING {
        return cut_err(fail).parse_next(input);
    }
    let none = (space0, peek(')')).map(|_| Vec::new());
    let inner = delimited('(', alt((none, |input: &mut &str| items(input, depth + 1))), (')', space0));
    let (hints, items) = cut_err((repeat(0.., preceded('!', name)), inner)).parse_next(input)?;
    Ok(Item::Embedded(Embedding { alias, name: operand.column, hints, items }))
}

fn sort(input: &mut &str) -> ModalResult<SortItem> {
    let direction = alt((".asc".value(false), ".desc".value(true)));
    let nulls = alt((".nullsfirst".value(true), ".nullslast".value(false)));
    let embedded = (name.map(Some), delimited('(', operand, ')'));
    let sorted = alt((embedded, operand.map(|own| (None, own))));
    let ((embedding, operand), is_descending, has_nulls_first) =
        (sorted, opt(direction), terminated(opt(nulls), space0)).parse_next(input)?;
    let is_descending = is_descending.unwrap_or(false);
    Ok(SortItem {
        embedding,
        operand,
        is_descending,
        has_nulls_first: has_nulls_first.unwrap_or(is_descending),
    })
}

fn filters(input: &mut &str, depth: usize) -> ModalResult<Vec<Filter>> {
    if depth > DEEPEST_GROUP {
        return cut_err(fail).parse_next(input);
    }
    let parts = separated(1.., cut_err(|input: &mut &str| filter(input, depth)), (space0, ','));
    delimited((space0, '('), parts, (space0, ')', space0)).parse_next(input)
}

fn filter(input: &mut &str, depth: usize) -> ModalResult<Filter> {
    let opening = (space0, opt("not."), alt(("and", "or")), peek((space0, '(')));
    if let Some((_, not, word, _)) = opt(opening).parse_next(input)? {
        let parts = filters(input, depth + 1)?;
        return Ok(Filter::Group { is_negated: not.is_some(), is_or: word == "or", parts });
    }
    let operand = terminated(operand, '.').parse_next(input)?;
    let braced = ('{', take_till(0.., ['{', '}']), '}').take().map(String::from);
    Ok(Filter::Test { operand, operation: operation(input, alt((braced, listed_value)))? })
}

fn operation<'a>(
    input: &mut &'a str,
    mut operand: impl Parser<&'a str, String, ErrMode<ContextError>>,
) -> ModalResult<Operation> {
    let word = take_while(1.., |letter: char| letter.is_ascii_lowercase());
    let mut head = (opt("not."), word, opt(delimited('(', name, ')')), '.');
    let (not, operator, modifier, _) = head.parse_next(input)?;
    let values = match operator {
        "in" => {
            let none = ('(', space0, ')').map(|_| Vec::new());
            let some = delimited(('(', space0), separated(1.., listed_value, ','), ')');
            delimited(space0, alt((none, some)), space0).parse_next(input)?
        }
        _ => vec![operand.parse_next(input)?],
    };
    Ok(Operation { is_negated: not.is_some(), operator: operator.into(), modifier, values })
}

/// A value in a list or a group. It needs quotes if it holds a comma or a closing parenthesis.
fn listed_value(input: &mut &str) -> ModalResult<String> {
    let bare = take_till(0.., [',', ')']).map(String::from);
    alt((terminated(quoted, peek(one_of([',', ')']))), bare)).parse_next(input)
}

/// The elements of an array of one dimension, as Postgres writes it. `None` if it is malformed, or holds NULL.
pub fn array(text: &str) -> Option<Vec<String>> {
    let is_given = |element: &str| !element.is_empty() && !element.eq_ignore_ascii_case("null");
    let bare = take_till(1.., [',', '{', '}', '"', '\\']).map(str::trim).verify(is_given).map(String::from);
    let elements = separated(0.., delimited(space0, alt((quoted, bare)), space0), ',');
    delimited('{', elements, (space0, '}')).parse(text).ok()
}
