//! Seeded properties of the parser: it survives any input, and a query's key follows its meaning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::ResourceConfig;
use crate::model::KeyKind;

/// The parameters of one topic. Those in a row mean the same, and no two rows do.
type Topic = &'static [&'static [&'static str]];

#[rustfmt::skip]
const TOPICS: &[Topic] = &[
    &[
        &[""], &["n=eq.7", "n=eq.007", "n=in.(7)", "n=in.(7, 7)", "and=(n.eq.7)", "or=(n.eq.\"7\")", "not.or=(n.not.eq.7)"],
        &["n=eq.-7"], &["n=neq.7"], &["n=gt.7"], &["n=gte.7"], &["n=lt.7"], &["n=lte.7"], &["n=in.()", "n=in.( )"],
        &["n=in.(7,8)", "n=in.(8,07)"], &["n=not.in.(7,8)"], &["n=is.null", "n=is.NULL"], &["n=not.is.null", "n=is.not_null"],
        &["n=gt.1&n=lt.9", "and=(n.lt.9,and(n.gt.1))"], &["or=(n.gt.1,n.lt.9)", "or=( n.lt.9, or(n.gt.1,n.lt.9))"],
        &["not.and=(n.gt.1,n.lt.9)"], &["not.or=(n.gt.1,n.lt.9)"],
    ],
    &[
        &[""], &["text=eq.", "or=(text.eq.\"\")"], &["text=eq.a", "text=in.(\"a\")"], &["text=eq.A"], &["text=eq.a "],
        &["text=eq.\"a\""], &["text=eq.a,b", "text=in.(\"a,b\")"], &["text=in.(a,b)"], &["text=in.(a, b)"], &["text=eq.null"],
        &["text=is.null"], &["text=eq.a*"], &["text=like.a*", "text=like.a%"], &["text=ilike.a*"],
    ],
    &[
        &[""], &["price=eq.5", "price=eq.5.0", "price=eq.+05.", "price=eq.5e0"], &["price=eq.50"], &["price=eq.0.5", "price=eq..50"],
        &["price=eq.0.05"], &["price=eq.-5"], &["price=eq.5e2"], &["price=eq.NaN"],
    ],
    &[
        &[""], &["at=gt.2024-03-04", "at=gt.2024-03-04T00:00Z", "at=gt.2024-03-03 19:00:00.000-05:00"],
        &["at=gt.2024-03-04T00:00+01"], &["at=gt.2024-03-04T00:00:00.000001Z"], &["at=gt.-infinity"],
    ],
    &[&[""], &["flag=eq.true", "flag=eq.T"], &["flag=eq.false"], &["flag=is.true"], &["flag=is.null", "flag=is.unknown"]],
    &[&[""], &["list=cs.{a,b}", "list=cs.{ \"a\" , b }"], &["list=cs.{\"a,b\"}"], &["list=ov.{a,b}"], &["list=eq.{a,b}"], &["list=eq.{b,a}"]],
    &[&[""], &["words=fts.a"], &["words=fts(english).a", "words=fts(English).a"], &["words=fts(simple).a"], &["words=plfts.a"], &["json=cs.{\"a\":1}"]],
    &[
        &["", "order=id", "order=id.asc,n"], &["order=id.desc"], &["order=n", "order=n.asc.nullslast,id", "order=n,n.desc"],
        &["order=n.desc", "order=n.desc.nullsfirst"], &["order=n.desc.nullslast"], &["order=n,text"], &["order=text,n"],
    ],
    &[&["", "limit=250", "offset=0"], &["limit=5", "limit=05"], &["offset=5"], &["limit=5&offset=5"]],
    &[
        &["", "select=*", "select=id,n,text", "select=*,n", "select=id,n,n,text"], &["select=n", "select=n:n", "select= \"n\" "], &["select=text:n"],
        &["select=n,id"], &["select=id,n"], &["select=parent(id)", "select=parent:parent!left(id)"], &["select=parent:things(id)"],
        &["select=things(id)", "select=things!parent(id)"], &["select=things(id)&things.limit=5"],
        &["select=things(id)&things.n=eq.7", "select=things(id)&things.and=(n.eq.7)"],
        &["select=things(things(id))&things.n=eq.7"], &["select=things(things(id))&things.things.n=eq.7"],
    ],
];

/// What an edit puts into a valid query.
const PIECES: &[&str] = &[
    "",
    "(",
    ")",
    ",",
    ".",
    "\"",
    "\\",
    "{",
    "}",
    "!",
    ":",
    "*",
    "&",
    "=",
    " ",
    "%",
    "\0",
    "é",
    "😀",
    "not.",
    "or(",
    "in.(",
    "things(",
    "things.",
    "!inner",
    "->",
    "->>0",
    "(any)",
    "things()",
    "e9999",
    "99999999999999999999",
    "-",
];

/// A table that references itself, with a column of each kind.
fn things() -> Arc<Table> {
    let text = ValueKind::Text { has_patterns: true, is_padded: false };
    let kinds = [
        ("n", ValueKind::Key(KeyKind::Integer { min: -100, max: 100 })),
        ("text", text.clone()),
        ("price", ValueKind::Decimal),
        ("at", ValueKind::ZonedTimestamp),
        ("flag", ValueKind::Boolean),
        ("list", ValueKind::Array(text.into())),
        ("words", ValueKind::Tsvector),
        ("json", ValueKind::Jsonb),
    ];
    let settings =
        "read = 'public'\ncolumns = ['id', 'n', 'text']\nsort = ['id', 'n', 'text']\nembed = ['things']";
    let mut resource: ResourceConfig = toml::from_str(settings).unwrap();
    resource.name = "things".into();
    resource.filter = kinds.iter().map(|(name, _)| name.to_string()).collect();
    let link = |end, column: &str| Link {
        id: 1,
        constraint: "up".into(),
        end,
        columns: vec![column.into()],
        is_in_primary_key: false,
        is_unique_by_part: false,
        has_one_spelling: true,
    };
    Arc::new(Table {
        resource: Arc::new(resource),
        schema: "public".into(),
        definition: 1,
        locked: Vec::new(),
        is_case_blind: false,
        is_precise: true,
        facts: None,
        unlike_postgrest: None,
        fields: kinds
            .map(|(name, kind)| Field { name: name.into(), kind, has_one_spelling: name == "n" })
            .into(),
        links: vec![link(End::Referencing, "parent"), link(End::Referenced, "id")],
        languages: vec!["english".into(), "simple".into()],
        signature: None,
        roles: Default::default(),
    })
}

fn parse(table: &Arc<Table>, parameters: &str, form: Form) -> Result<Query, Flaw> {
    let request = QueryRequest::new(parameters, form);
    bind(request, table, &|_| Some(table.clone())).map_err(|rejection| rejection.flaw)
}

fn escaped(parameters: &str) -> String {
    utf8_percent_encode(parameters, const { &NON_ALPHANUMERIC.remove(b'&').remove(b'=') }).to_string()
}

fn key(parameters: &str) -> Key {
    parse(&things(), &escaped(parameters), Form::List)
        .unwrap_or_else(|flaw| panic!("{parameters}: {flaw:?}"))
        .key
}

/// It is answered, or refused in a sentence that does not grow with the input.
fn assert_survives(parameters: &str) {
    let table = things();
    for form in [Form::List, Form::Row] {
        match parse(&table, parameters, form) {
            Ok(query) => assert!(!Assembly::new(&query).finish(None).unwrap().tags.is_empty()),
            Err(Flaw::Invalid(sentence)) => assert!((10..1000).contains(&sentence.len()), "{sentence}"),
            Err(Flaw::Unserved) => panic!("{parameters} was taken for a fault of the schema"),
        }
    }
}

/// A row of each topic.
fn meaning() -> impl Strategy<Value = Vec<&'static [&'static str]>> {
    TOPICS.iter().map(|topic| select(*topic)).collect::<Vec<_>>()
}

/// One of its spellings, with the parameters in any order.
fn spelling(meaning: &[&'static [&'static str]]) -> impl Strategy<Value = String> + use<> {
    let spelled: Vec<_> = meaning.iter().map(|row| select(*row)).collect();
    let parameters =
        spelled.prop_map(|parts| parts.iter().flat_map(|part| part.split('&')).collect::<Vec<_>>());
    parameters.prop_shuffle().prop_map(|parameters| parameters.join("&"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 1000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_input_is_survived(
        name in select(&["", "select=", "order=", "or=", "n=", "at=gt.", "price=eq.", "list=cs.", "json=cs."][..]),
        text in prop_oneof![".{0,60}", "[ -~]{0,60}", "[0-9eE:.TZ+-]{0,30}"],
    ) {
        assert_survives(&format!("{name}{text}"));
        assert_survives(&escaped(&format!("{name}{text}")));
    }

    #[test]
    fn input_that_is_nearly_valid_is_survived(
        valid in meaning().prop_flat_map(|meaning| spelling(&meaning)),
        edits in prop::collection::vec((any::<Index>(), 0..3_usize, select(PIECES)), 1..4),
    ) {
        let mut letters: Vec<_> = valid.chars().collect();
        for (place, removed, piece) in edits {
            let start = place.index(letters.len() + 1);
            letters.splice(start..letters.len().min(start + removed), piece.chars());
        }
        assert_survives(&escaped(&String::from_iter(letters)));
    }

    #[test]
    fn any_order_and_spelling_of_a_query_has_one_key(
        (one, other) in meaning().prop_flat_map(|meaning| (spelling(&meaning), spelling(&meaning)))
    ) {
        prop_assert_eq!(key(&one), key(&other));
    }

    #[test]
    fn queries_that_differ_in_one_topic_have_different_keys(
        meaning in meaning(), topic in 0..TOPICS.len(), row in any::<Index>()
    ) {
        let mut changed = meaning.clone();
        changed[topic] = *row.get(TOPICS[topic]);
        let key_of = |meaning: &[&[&str]]| key(&meaning.iter().map(|row| row[0]).collect::<Vec<_>>().join("&"));
        prop_assert_eq!(key_of(&meaning) == key_of(&changed), meaning == changed);
    }
}

/// The input is eight times what a request can hold, so a parser that is quadratic would take minutes.
#[test]
fn the_time_to_parse_does_not_explode_with_the_length() {
    for (start, repeated) in [
        ("select=", "things("),
        ("select=", "a:n,"),
        ("select=things", "!left"),
        ("select=", " "),
        ("select=text", "->a"),
        ("select=text->", "a-"),
        ("select=", "things!inner(),"),
        ("order=", "n,"),
        ("or=(", "or("),
        ("or=(", "n.eq.1,"),
        ("or=(", "text.eq.{,"),
        ("or=(", "text.eq.\"\\\","),
        ("text=in.(", "\"\\\\,"),
        ("list=cs.{", "\"a\","),
        ("json=cs.", "["),
        ("", "things."),
        ("", "n=eq.1&"),
    ] {
        let (input, began) =
            (format!("{start}{}n)", repeated.repeat((256 << 10) / repeated.len())), Instant::now());
        assert_survives(&input);
        assert!(began.elapsed() < Duration::from_secs(20), "{start}{repeated}");
    }
}
