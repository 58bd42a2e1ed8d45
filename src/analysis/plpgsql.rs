//! Splits a PL/pgSQL body into the queries that it runs and the variables that it assigns.
//!
//! Which branch runs, and how often, does not matter here: every statement counts as run.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::text::{self, Tokens, is};

#[derive(Debug, Default)]
pub struct Body {
    /// Each variable, with its type.
    pub declared: Vec<(String, Vec<TokenWithSpan>)>,
    pub statements: Vec<Statement>,
    /// The names that are set in a way which is not followed.
    pub overwritten: Vec<String>,
    pub labels: Vec<String>,
    pub has_handler: bool,
}

#[derive(Debug)]
pub struct Statement {
    pub query: Vec<TokenWithSpan>,
    /// The variables that take its columns.
    pub targets: Vec<String>,
    pub is_returned: bool,
}

struct Splitter<'a> {
    rest: &'a Tokens,
    is_declaring: bool,
    body: Body,
}

/// Fails with the tokens from the first statement that is not understood, or that may do more than read.
pub fn split(tokens: &Tokens) -> Result<Body, &Tokens> {
    if let Some(place) = tokens.iter().position(|token| is(token, "execute")) {
        return Err(up_to_semicolon(&tokens[place..]));
    }
    let mut splitter = Splitter { rest: tokens, is_declaring: false, body: Body::default() };
    while !splitter.rest.is_empty() {
        let start = splitter.rest;
        splitter.step().ok_or(up_to_semicolon(start))?;
    }
    Ok(splitter.body)
}

fn up_to_semicolon(tokens: &Tokens) -> &Tokens {
    tokens.split(|token| token.token == Token::SemiColon).next().unwrap_or_default()
}

/// The place of the first token outside all brackets for which `is_end` holds.
fn find(tokens: &Tokens, is_end: impl Fn(&TokenWithSpan) -> bool) -> Option<usize> {
    let mut depth = 0_usize;
    tokens.iter().position(|token| {
        match token.token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
            _ => return depth == 0 && is_end(token),
        }
        false
    })
}

fn is_assignment(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Assignment | Token::Eq)
}

fn variable(token: &TokenWithSpan) -> Option<String> {
    match &token.token {
        Token::Placeholder(number) => Some(number.clone()),
        _ => text::word(token),
    }
}

impl<'a> Splitter<'a> {
    /// Takes the tokens before the next one for which `is_end` holds, and drops that one. Fails if
    /// they reach into the next statement.
    fn until(&mut self, is_end: impl Fn(&TokenWithSpan) -> bool) -> Option<&'a Tokens> {
        let (taken, rest) = self.rest.split_at(find(self.rest, is_end)?);
        self.rest = &rest[1..];
        (up_to_semicolon(taken).len() == taken.len()).then_some(taken)
    }

    fn until_word(&mut self, keyword: &str) -> Option<&'a Tokens> {
        self.until(|token| is(token, keyword))
    }

    fn until_semicolon(&mut self) -> Option<&'a Tokens> {
        self.until(|token| token.token == Token::SemiColon)
    }

    fn skip(&mut self, keyword: &str) -> bool {
        self.rest.first().is_some_and(|token| is(token, keyword)) && self.rest.split_off_first().is_some()
    }

    fn run(&mut self, query: Vec<TokenWithSpan>, targets: Vec<String>) {
        self.body.statements.push(Statement { query, targets, is_returned: false });
    }

    fn evaluate(&mut self, expression: &Tokens) {
        if !expression.is_empty() {
            self.run(text::select(expression), Vec::new());
        }
    }

    fn overwrite(&mut self, tokens: &Tokens) {
        self.body.overwritten.extend(tokens.iter().filter_map(variable));
    }

    /// Takes one statement, one declaration, or one word that opens a block.
    fn step(&mut self) -> Option<()> {
        let kinds: Vec<_> = self.rest.iter().take(3).map(|token| &token.token).collect();
        match kinds[..] {
            [Token::SemiColon, ..] => self.rest = &self.rest[1..],
            [Token::Sharp, Token::Word(_), Token::Word(_)] => self.rest = &self.rest[3..],
            [Token::ShiftLeft, Token::Word(_), Token::ShiftRight] => {
                self.body.labels.extend(text::word(&self.rest[1]));
                self.rest = &self.rest[3..];
            }
            _ if self.skip("declare") => self.is_declaring = true,
            _ if self.skip("begin") => self.is_declaring = false,
            _ if self.is_declaring => self.declaration()?,
            [_, Token::Assignment | Token::Eq | Token::Period | Token::LBracket, ..] => self.assignment()?,
            _ => self.statement()?,
        }
        Some(())
    }

    fn declaration(&mut self) -> Option<()> {
        let name = text::word(self.rest.split_off_first()?)?;
        self.skip("constant");
        let tokens = self.until_semicolon()?;
        if tokens.iter().any(|token| is(token, "cursor")) {
            return None;
        }
        // An alias is a second name by which a variable can be set.
        if tokens.first().is_some_and(|token| is(token, "alias")) {
            self.overwrite(tokens);
            self.evaluate(tokens.get(2..)?);
            self.body.overwritten.push(name);
            return Some(());
        }
        let value = find(tokens, |token| is_assignment(token) || is(token, "default"));
        let type_end = find(tokens, |token| is(token, "not")).into_iter().chain(value).min();
        self.body.declared.push((name.clone(), tokens[..type_end.unwrap_or(tokens.len())].to_vec()));
        if let Some(place) = value {
            self.run(text::select(&tokens[place + 1..]), vec![name]);
        }
        Some(())
    }

    fn assignment(&mut self) -> Option<()> {
        let (target, value) = (self.until(is_assignment)?, self.until_semicolon()?);
        if let [only] = target {
            self.run(text::select(value), vec![variable(only)?]);
        } else {
            self.overwrite(target);
            self.evaluate(target);
            self.evaluate(value);
        }
        Some(())
    }

    fn statement(&mut self) -> Option<()> {
        let start = self.rest;
        let first = self.rest.split_off_first()?;
        let keyword = text::word(first).filter(|word| is(first, word)).unwrap_or_default();
        let expression = match keyword.as_str() {
            "else" | "loop" | "null" => &[],
            "exception" => {
                self.body.has_handler = true;
                &[]
            }
            "end" => {
                self.rest = &self.rest[up_to_semicolon(self.rest).len()..];
                &[]
            }
            "if" | "elsif" | "elseif" | "when" => self.until_word("then")?,
            "case" => {
                let operand = self.until_word("when")?;
                self.evaluate(operand);
                self.until_word("then")?
            }
            "while" => self.until_word("loop")?,
            "for" | "foreach" => return self.each(keyword == "foreach"),
            "exit" | "continue" => {
                self.until_semicolon()?.splitn(2, |token| is(token, "when")).nth(1).unwrap_or(&[])
            }
            "perform" | "assert" => self.until_semicolon()?,
            "raise" => return self.raise(),
            "return" => return self.give_back(),
            "get" => {
                let targets = self.until_semicolon()?;
                self.overwrite(targets);
                &[]
            }
            "select" | "with" | "values" | "table" => {
                self.rest = start;
                return self.query();
            }
            _ => return None,
        };
        self.evaluate(expression);
        Some(())
    }

    fn each(&mut self, is_over_array: bool) -> Option<()> {
        let targets = self.until_word("in")?;
        self.overwrite(targets);
        if is_over_array {
            self.skip("array");
        }
        // A range of numbers is no query, so its words are only scanned.
        let rows = self.until_word("loop")?;
        self.run(if is_over_array { text::select(rows) } else { rows.to_vec() }, Vec::new());
        Some(())
    }

    /// Its message is no value, so only what follows that counts.
    fn raise(&mut self) -> Option<()> {
        let tokens = self.until_semicolon()?;
        let (parameters, options) =
            tokens.split_at(find(tokens, |token| is(token, "using")).unwrap_or(tokens.len()));
        if let Some(comma) = find(parameters, |token| token.token == Token::Comma) {
            self.evaluate(&parameters[comma + 1..]);
        }
        self.evaluate(options.get(1..).unwrap_or_default());
        Some(())
    }

    fn give_back(&mut self) -> Option<()> {
        let (is_query, is_next) = (self.skip("query"), self.skip("next"));
        let tokens = self.until_semicolon()?;
        if !tokens.is_empty() {
            let query = if is_query { tokens.to_vec() } else { text::select(tokens) };
            self.body.statements.push(Statement {
                query,
                targets: Vec::new(),
                is_returned: !is_query && !is_next,
            });
        }
        Some(())
    }

    /// A query, from which its INTO is taken out.
    fn query(&mut self) -> Option<()> {
        let tokens = self.until_semicolon()?;
        let Some(into) = tokens.iter().position(|token| is(token, "into")) else {
            self.run(tokens.to_vec(), Vec::new());
            return Some(());
        };
        let start = into + 1 + usize::from(is(tokens.get(into + 1)?, "strict"));
        let mut end = start + 1;
        while tokens.get(end).is_some_and(|token| matches!(token.token, Token::Comma | Token::Period)) {
            end += 2;
        }
        let (written, query) = (tokens.get(start..end)?, [&tokens[..into], &tokens[end..]].concat());
        if written.iter().any(|token| token.token == Token::Period) {
            self.overwrite(written);
            self.run(query, Vec::new());
        } else {
            self.run(query, written.iter().step_by(2).map(variable).collect::<Option<_>>()?);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use crate::analysis::{Analysis, Dependencies, Facts, Pin, Root};

    const WORDS: &str = "begin end declare if then elsif else case when loop while for foreach in array exit continue \
        perform assert raise using return query next get diagnostics select into strict from where with values \
        exception others constant default not null alias cursor int p v x id := = ; ; ; , . ( ) [ ] << >> # $1 1 'a' \
        \"p\" .. % :: + * $$ ' -- /*";

    /// Whole statements that leave `p` alone. `@` stands for the statements that one holds.
    const STATEMENTS: &[&str] = &[
        "@",
        "BEGIN @ END;",
        "<<outer>> DECLARE w int := 1; BEGIN @ END outer;",
        "IF v > 0 THEN @ END IF;",
        "IF (CASE WHEN v > 0 THEN true END) THEN NULL; ELSIF v IS NULL THEN NULL; ELSE @ END IF;",
        "CASE v WHEN 1, 2 THEN @ ELSE NULL; END CASE;",
        "WHILE v < 3 LOOP @ EXIT WHEN v > 1; END LOOP;",
        "FOR i IN 1..3 LOOP @ END LOOP;",
        "RAISE NOTICE 'end; p := %', v; @",
        "/* end; */ v := 1; @ -- p := 2;\n",
    ];

    const SETTERS: &[&str] = &[
        "p := 2;",
        "P = 2;",
        "$1 := 2;",
        "f.p := 2;",
        "SELECT 2 INTO p;",
        "SELECT INTO STRICT v, \"p\" 1, 2;",
        "FOR p IN SELECT 2 LOOP NULL; END LOOP;",
        "FOREACH p IN ARRAY ARRAY[2] LOOP NULL; END LOOP;",
        "GET DIAGNOSTICS p = ROW_COUNT;",
        "DECLARE q ALIAS FOR p; BEGIN q := 2; END;",
        "FETCH c INTO p;",
        "CALL change(p);",
    ];

    /// Of `f(p int)` with this body, where the only table is `t(id)`.
    fn dependencies(body: &str) -> Dependencies {
        let integer = json!({ "oid": 23, "base": "int4", "base_sql": "integer", "is_array": false, "is_modified": false, "checks": [] });
        let column = json!({ "name": "id", "data_type": integer, "has_one_spelling": true, "is_unique": true, "may_read": true });
        let table = json!({ "oid": 1, "schema": "public", "name": "t", "kind": "table", "columns": [column], "owner": "o", "is_invoker": false, "forces_policies": false });
        let function = json!({
            "oid": 2, "schema": "public", "name": "f", "is_builtin": false, "is_aggregate": false, "is_immutable": false,
            "is_volatile": false, "language": "plpgsql", "body": body, "is_printed": false, "returns_set": false,
            "parameters": [{ "name": "p", "is_input": true, "is_output": false, "is_variadic": false, "data_type": integer }],
            "result": integer, "has_pseudo_result": false, "settings": [], "parts": [],
        });
        let mut facts = Facts { search_path: "public".into(), ..Facts::default() };
        let named = serde_json::from_value(json!({ "relation": table, "functions": [] })).unwrap();
        facts.names.insert(("public".into(), "t".into()), named);
        let root = Root::Function(Arc::new(serde_json::from_value(function).unwrap()));
        loop {
            match Analysis::of(&root, &facts) {
                Ok(analysis) => return analysis.solve(&[]).dependencies(&["f".into()], false, false),
                Err(missing) => {
                    facts.names.extend(missing.into_iter().map(|name| (name, Default::default())))
                }
            }
        }
    }

    fn nested(inner: &str, around: &[&str]) -> String {
        around.iter().fold(inner.to_owned(), |inner, statement| statement.replace('@', &inner))
    }

    fn words() -> impl Strategy<Value = String> {
        let word = prop::sample::select(Vec::from_iter(WORDS.split_whitespace()));
        prop::collection::vec(word, 0..12).prop_map(|words| words.join(" "))
    }

    fn statements() -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(STATEMENTS), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_words_around_a_query_hide_its_table(before in words(), after in words(), around in statements()) {
            // A comment or a string would take the query in.
            let before = before.replace("--", "").replace("/*", "").replace("$$", "").replace('\'', "");
            let body = nested(&format!("{before}; PERFORM id FROM t; {after}"), &around);
            let found = dependencies(&format!("DECLARE v int; BEGIN {body} END"));
            prop_assert!(found.is_unwatched() || !found.mentions.is_empty(), "{body}");
        }

        #[test]
        fn a_parameter_pins_exactly_if_no_statement_sets_it(
            setter in prop::option::of(prop::sample::select(SETTERS)),
            around_setter in statements(),
            around_query in statements(),
        ) {
            let setting = nested(setter.unwrap_or("NULL;"), &around_setter);
            let query = nested("RETURN (SELECT id FROM t WHERE id = p);", &around_query);
            let found = dependencies(&format!("DECLARE v int; BEGIN {setting} {query} END"));
            let is_pinned = !found.is_unwatched() && matches!(found.mentions[0].pin, Pin::Values { .. });
            prop_assert_eq!(is_pinned, setter.is_none(), "{} {}", setting, query);
        }
    }
}
