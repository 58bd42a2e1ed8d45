//! What is asked of a contender, and whether its answers agree with Postgres.

use std::{net::SocketAddr, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::{
    client::{Reply, call_all, get, request},
    lab::Lab,
    server::SECRET,
    shop::{self, PAGE_ROWS, Page},
    table::{CATEGORIES, Table},
};

pub const USERS: usize = 10_000;

/// The order in which keys are asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Every key once, shuffled, and round again.
    Shuffled,
    /// The key of rank *n* is asked for in proportion to 1/*n*.
    Zipf,
    /// 100,000 ids that no row has.
    Absent,
}

impl Order {
    pub fn arrange(self, keys: &[String]) -> Vec<String> {
        let mut random = fastrand::Rng::with_seed(2);
        match self {
            Self::Shuffled => keys.to_vec(),
            Self::Absent => {
                (0..100_000).map(|_| random.u32(100_000_000..2_000_000_000).to_string()).collect()
            }
            Self::Zipf => {
                let mut total = 0.0;
                let mut add = |rank| {
                    total += 1.0 / rank as f64;
                    total
                };
                let cumulative: Vec<f64> = (1..=keys.len()).map(&mut add).collect();
                let mut draw = || {
                    let point = random.f64() * total;
                    keys[cumulative.partition_point(|&sum| sum < point)].clone()
                };
                (0..1_000_000).map(|_| draw()).collect()
            }
        }
    }
}

/// Lists of one shape.
#[derive(Clone, Copy)]
pub struct Lists {
    pub name: &'static str,
    pub count: usize,
    /// The least size of one.
    pub bytes: usize,
    /// With it, each asks for its count, which must be this.
    pub total: Option<usize>,
    /// For each number from 1 to `count`, a different path, and the SQL that gives its rows.
    pub numbered: fn(usize) -> (String, String),
}

impl PartialEq for Lists {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ask {
    Get,
    /// As PostgREST's clients ask for a row: `?id=eq.42`.
    ByFilter,
    Strict,
    /// With the row's current ETag.
    Revalidate,
    /// With a JWT whose subject is the key, so that there are as many tokens as rows.
    WithJwt,
    Batch(usize),
    /// A category page. Its key is its number.
    Page,
    /// The same, with a JWT whose subject is that number.
    PageWithJwt,
    /// The first page of a user's category, in either order, with their JWT. Each user has two keys.
    TeamPage,
    /// A product with its brand and its reviews.
    Document,
    /// One of these lists. Its key is its number.
    List(Lists),
}

impl Ask {
    pub fn rows(self) -> usize {
        if let Self::Batch(rows) = self { rows } else { 1 }
    }

    /// The least size of what one key stands for.
    pub fn bytes(self, table: &Table) -> usize {
        match self {
            Self::Page | Self::PageWithJwt | Self::TeamPage => PAGE_ROWS * 60,
            Self::Document => table.bytes + 600,
            Self::List(lists) => lists.bytes,
            _ => table.bytes,
        }
    }

    /// Every key, shuffled the same way each time.
    pub fn keys(self, lab: &Lab, table: &Table) -> Result<Vec<String>> {
        lab.keys(&match self {
            Self::Page | Self::PageWithJwt => Table { rows: Page::COUNT, ..*table },
            Self::TeamPage => Table { rows: 2 * USERS, ..*table },
            Self::List(lists) => Table { rows: lists.count, ..*table },
            _ => *table,
        })
    }

    pub fn requests(self, table: &Table, keys: &[String], server: SocketAddr) -> Result<Vec<String>> {
        let read =
            |key: &String, headers: &str| request("GET", &format!("/{}/{key}", table.name), headers, "");
        match self {
            Self::Get => Ok(gets(table, keys)),
            Self::ByFilter => {
                Ok(keys.iter().map(|key| get(&format!("/{}?id=eq.{key}", table.name))).collect())
            }
            Self::Strict => Ok(keys.iter().map(|key| read(key, "Levee-Consistency: strict\r\n")).collect()),
            Self::WithJwt => keys.iter().map(|key| Ok(read(key, &bearer(&jwt(key)?)))).collect(),
            Self::Batch(rows) => Ok(keys
                .chunks(rows)
                .map(|ids| get(&format!("/{}?ids={}", table.name, ids.join(","))))
                .collect()),
            Self::Page => keys.iter().map(|key| Ok(get(&Page::numbered(key.parse()?).path()))).collect(),
            Self::PageWithJwt => {
                let read = |key: &String| {
                    Ok(request("GET", &Page::numbered(key.parse()?).path(), &bearer(&jwt(key)?), ""))
                };
                keys.iter().map(read).collect()
            }
            Self::TeamPage => {
                let read = |key: &String| {
                    let (user, page) = team_page(key.parse()?);
                    Ok(request("GET", &page.path(), &bearer(&jwt(&user.to_string())?), ""))
                };
                keys.iter().map(read).collect()
            }
            Self::Document => Ok(keys.iter().map(|key| get(&shop::document_path(key))).collect()),
            Self::List(Lists { total, numbered, .. }) => {
                let headers = if total.is_some() { "Prefer: count=exact\r\n" } else { "" };
                keys.iter().map(|key| Ok(request("GET", &numbered(key.parse()?).0, headers, ""))).collect()
            }
            Self::Revalidate => {
                let mut requests = Vec::new();
                call_all(server, &gets(table, keys), |reply| {
                    let etag = reply.header("etag").context("a reply has no ETag")?;
                    requests.push(read(&keys[requests.len()], &format!("If-None-Match: {etag}\r\n")));
                    Ok(())
                })?;
                Ok(requests)
            }
        }
    }

    /// Sends a sample of `requests`, which were made from `keys`, and compares the replies with Postgres's rows.
    pub fn verify(
        self,
        lab: &Lab,
        table: &Table,
        keys: &[String],
        requests: &[String],
        mut call: impl FnMut(&str) -> Result<Reply>,
    ) -> Result<()> {
        let sample = keys.chunks(self.rows()).zip(requests).step_by(requests.len().div_ceil(50));
        for (keys, request) in sample.take(if self.rows() > 1 { 3 } else { 50 }) {
            let mut rows = keys.iter().map(|key| self.stored(lab, table, key)).collect::<Result<Vec<_>>>()?;
            let expected =
                if self.rows() > 1 || self == Self::ByFilter { Value::Array(rows) } else { rows.remove(0) };
            let reply = call(request)?;
            if let Self::List(Lists { total: Some(total), .. }) = self {
                let range = reply.header("content-range").unwrap_or_default();
                ensure!(range.ends_with(&format!("/{total}")), "it served {range:?} of {total} rows");
            }
            if self == Self::Revalidate {
                reply.expect(304)?;
            } else if expected.is_null() {
                reply.expect(404)?;
            } else {
                let served: Value = serde_json::from_slice(&reply.expect_rows()?.body)?;
                ensure!(
                    served == expected,
                    "it served {:.200}, but Postgres has {:.200}",
                    served.to_string(),
                    expected.to_string()
                );
            }
        }
        Ok(())
    }

    /// What Postgres holds for a key.
    fn stored(self, lab: &Lab, table: &Table, key: &str) -> Result<Value> {
        let rows = lab.sql.column(&match self {
            Self::Page | Self::PageWithJwt => Page::numbered(key.parse()?).sql(),
            Self::TeamPage => team_page(key.parse()?).1.sql(),
            Self::Document => shop::document_sql(key),
            Self::List(lists) => {
                format!("SELECT json_agg(list) FROM ({}) list", (lists.numbered)(key.parse()?).1)
            }
            _ => format!("SELECT row_to_json(t) FROM {} t WHERE id = '{key}'", table.name),
        })?;
        Ok(rows.first().map(|row| serde_json::from_str(row)).transpose()?.unwrap_or_default())
    }
}

/// The user and the page of a key of [`Ask::TeamPage`].
fn team_page(key: usize) -> (usize, Page) {
    ((key - 1) % USERS + 1, Page::numbered((key - 1) % CATEGORIES + 1 + (key - 1) / USERS * CATEGORIES))
}

pub fn gets(table: &Table, keys: &[String]) -> Vec<String> {
    keys.iter().map(|key| get(&format!("/{}/{key}", table.name))).collect()
}

/// Sends each request once, and expects a row in return.
pub fn warm(server: SocketAddr, requests: &[String]) -> Result<()> {
    call_all(server, requests, |reply| reply.expect_rows().map(drop))
}

/// A request with a JSON body and the token that may write.
pub fn write(method: &str, path: &str, body: &Value) -> String {
    let body = body.to_string();
    let headers =
        format!("{}Content-Type: application/json\r\nContent-Length: {}\r\n", bearer(&SECRET), body.len());
    request(method, path, &headers, &body)
}

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

pub fn jwt(subject: &str) -> Result<String> {
    static EXPIRY: LazyLock<u64> = LazyLock::new(|| jsonwebtoken::get_current_timestamp() + 24 * 3600);
    let claims = json!({ "sub": subject, "iss": "bench", "aud": "bench", "exp": *EXPIRY });
    Ok(jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(SECRET.as_bytes())?)?)
}
