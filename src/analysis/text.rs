//! SQL text as tokens, with names folded as Postgres folds them, and the guards around the parser.

use sqlparser::ast::{Ident, Query};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::limits::MOST_PARSED_TOKENS;

pub type Tokens = [TokenWithSpan];

const LONGEST_NAME: usize = 63;
const LONGEST_QUOTE: usize = 200;
const DEEPEST_PARSE: usize = 200;

/// Without spaces and comments. `None` where Postgres might cut the text differently.
pub fn tokens(sql: &str) -> Option<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location().ok()?;
    let has_escaped_name =
        tokens.windows(2).any(|pair| is(&pair[0], "u") && pair[1].token == Token::Ampersand);
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_) | Token::EOF));
    let is_doubtful = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => word.quote_style.is_some_and(|quote| quote != '"'),
        // For Postgres, a comment ends an operator.
        Token::CustomBinaryOperator(symbol) => symbol.contains("--") || symbol.contains("/*"),
        Token::Char(_) | Token::UnicodeStringLiteral(_) | Token::Backslash => true,
        _ => false,
    };
    (!has_escaped_name && !tokens.iter().any(is_doubtful)).then_some(tokens)
}

/// `None` unless all of `tokens` are one query, which the parser is not known to misread.
pub fn parse(tokens: &Tokens) -> Option<Box<Query>> {
    // The parser takes these words for aliases, and a string that is continued on the next line too.
    let is_misread = tokens.iter().any(|token| is(token, "isnull") || is(token, "notnull"))
        || tokens.windows(2).any(|pair| string(&pair[0]).is_some() && string(&pair[1]).is_some());
    if is_misread || tokens.len() > MOST_PARSED_TOKENS {
        return None;
    }
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(DEEPEST_PARSE);
    let mut parser = parser.with_tokens_with_locations(tokens.to_vec());
    let query = parser.parse_query().ok()?;
    (parser.peek_token().token == Token::EOF).then_some(query)
}

/// The conditions between the outermost ORs of one that Postgres has printed, with all its brackets.
pub fn arms(condition: &str) -> Vec<&str> {
    let Some(tokens) = tokens(condition) else { return vec![condition] };
    let offset = |Location { line, column }| {
        let start: usize = condition.split_inclusive('\n').take(line as usize - 1).map(str::len).sum();
        condition[start..].char_indices().nth(column as usize - 1).map_or(condition.len(), |it| start + it.0)
    };
    let (mut depth, mut cuts) = (0, Vec::new());
    for (place, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        let is_end = place == 0 || place + 1 == tokens.len();
        if depth == 0 && (place + 1 < tokens.len() || token.token != Token::RParen) {
            return vec![condition];
        } else if is_end || depth == 1 && is(token, "or") {
            cuts.push(token.span);
        }
    }
    if cuts.len() < 3 {
        return vec![condition];
    }
    cuts.windows(2)
        .flat_map(|pair| arms(condition[offset(pair[0].end)..offset(pair[1].start)].trim()))
        .collect()
}

/// An expression as the query that gives its value.
pub fn select(expression: &Tokens) -> Vec<TokenWithSpan> {
    [&[TokenWithSpan::wrap(Token::make_keyword("SELECT"))], expression].concat()
}

/// Whether it is this word, without quotes.
pub fn is(token: &TokenWithSpan, keyword: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}

/// The name that a word stands for.
pub fn word(token: &TokenWithSpan) -> Option<String> {
    let Token::Word(word) = &token.token else { return None };
    Some(fold(&word.value, word.quote_style.is_some()))
}

pub fn name(ident: &Ident) -> String {
    fold(&ident.value, ident.quote_style.is_some())
}

fn fold(written: &str, is_quoted: bool) -> String {
    let cut = &written[..written.floor_char_boundary(LONGEST_NAME)];
    if is_quoted { cut.into() } else { cut.to_ascii_lowercase() }
}

pub fn string(token: &TokenWithSpan) -> Option<&str> {
    match &token.token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Some(text),
        Token::NationalStringLiteral(text) => Some(text),
        Token::DollarQuotedString(quoted) => Some(&quoted.value),
        _ => None,
    }
}

/// All that could be part of an operator, in order. The parser may cut one into several tokens.
pub fn symbols(tokens: &Tokens) -> String {
    let mut symbols = String::new();
    for (place, token) in tokens.iter().enumerate() {
        let names_a_type = tokens.get(place + 1).is_some_and(|next| is(next, "rowtype"));
        if word(token).is_none() && string(token).is_none() && !names_a_type {
            symbols += &token.token.to_string();
        }
    }
    symbols
}

/// Whether Postgres would read the clock if it took `text` for a date or a time.
pub fn names_the_clock(text: &str) -> bool {
    let is_clock =
        |word: &str| ["now", "today", "tomorrow", "yesterday"].iter().any(|it| word.eq_ignore_ascii_case(it));
    text.split(|letter: char| !letter.is_ascii_alphabetic()).any(is_clock)
}

/// The schemas in a value of `search_path`.
pub fn search_path(setting: &str, role: &str) -> Vec<String> {
    let (mut schemas, mut is_quoted) = (vec![String::new()], false);
    let mut letters = setting.chars().peekable();
    while let (Some(letter), Some(schema)) = (letters.next(), schemas.last_mut()) {
        match letter {
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => schema.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => schema.push(letter),
            ',' => schemas.push(String::new()),
            _ if letter.is_ascii_whitespace() => {}
            _ => schema.push(letter.to_ascii_lowercase()),
        }
    }
    let mut schemas: Vec<_> =
        schemas.iter().map(|name| fold(if name == "$user" { role } else { name }, true)).collect();
    schemas.push("pg_catalog".into());
    schemas.retain(|schema| !schema.is_empty());
    schemas.sort();
    schemas.dedup();
    schemas
}

/// The start of `sql`, on one line, to be shown to a person.
pub fn quote(sql: &str) -> String {
    let line = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{} ...", &line[..end]),
        None => line,
    }
}

pub fn quote_tokens(tokens: &Tokens) -> String {
    let mut sql = String::new();
    for (place, token) in tokens.iter().enumerate().take(LONGEST_QUOTE) {
        if place > 0 && tokens[place - 1].span.end != token.span.start {
            sql.push(' ');
        }
        sql += &token.token.to_string();
    }
    quote(&sql)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_is_cut_only_at_its_outermost_ors() {
        let condition =
            "(f('é OR ''x''') OR ((a AND (b OR c)) OR\n d) OR (EXISTS ( SELECT 1 WHERE (x OR y))))";
        assert_eq!(
            arms(condition),
            ["f('é OR ''x''')", "(a AND (b OR c))", "d", "(EXISTS ( SELECT 1 WHERE (x OR y)))"]
        );
        for whole in ["true", "f((a OR b))", "(NOT (a OR b))", "( SELECT (a OR b))", "(a)::boolean", ""] {
            assert_eq!(arms(whole), [whole]);
        }
    }
}
