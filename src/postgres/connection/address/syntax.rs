//! libpq's two ways to write an address: a URL, and `key=value` pairs.
//!
//! A general URL parser will not do, as libpq allows several hosts, or none.

use percent_encoding::percent_decode_str;

use super::BadAddress;
use super::parameters::{Pairs, takes_text};

pub fn parse(text: &str) -> Result<Pairs, BadAddress> {
    let text = text.trim();
    let start = text.split(['=', ':']).next().unwrap_or_default();
    match text[start.len()..].strip_prefix("://") {
        Some(rest) if start.starts_with("postgres") => url(rest),
        None if text[start.len()..].starts_with('=') => keywords(text),
        _ => Err("it must start with postgres://, or be like \"host=HOST dbname=NAME\"".into()),
    }
}

/// Reads `user:password@host:port,host:port/dbname?name=value`, where each part is optional.
fn url(text: &str) -> Result<Pairs, BadAddress> {
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = text.split_once('/').unwrap_or((text, ""));
    let (credentials, places) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let query: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).collect();

    // Where a password holds `/` or `?`, the rest of it is taken for the database or a parameter.
    let ends_password =
        |pair: &&str| pair.contains('@') && !pair.split_once('=').is_some_and(|(name, _)| takes_text(name));
    if database.contains('@') || query.iter().any(ends_password) {
        return Err(
            "there is an @ after the host. In a password, write / as %2F, ? as %3F and @ as %40".into()
        );
    }

    let (hosts, ports): (Vec<_>, Vec<_>) = places.split(',').map(host_and_port).unzip();
    let ports = if ports.concat().is_empty() { String::new() } else { ports.join(",") };
    let hosts = hosts.join(",");
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let mut pairs = Pairs::new();
    for (name, value) in parts {
        pairs.push((name.to_owned(), decode(value)?));
    }
    for pair in query {
        let Some((name, value)) = pair.split_once('=') else { return Err(no_value(&pairs)) };
        // libpq keeps a `+`. Other clients write it for a space, which only `options` is likely to hold.
        let is_form_encoded = name == "options" && !value.contains("%20") && !value.contains(' ');
        let value = if is_form_encoded { decode(&value.replace('+', " "))? } else { decode(value)? };
        pairs.push((decode(name)?, value));
    }
    Ok(pairs)
}

fn host_and_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

fn decode(text: &str) -> Result<String, BadAddress> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("a % does not encode UTF-8 text. In a password, write % as %25".into()),
    }
}

/// Reads `name=value name = 'a value'`.
fn keywords(mut text: &str) -> Result<Pairs, BadAddress> {
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let pair = text.split_once('=').filter(|(name, _)| !name.trim_end().contains(char::is_whitespace));
        let (name, rest) = pair.ok_or_else(|| no_value(&pairs))?;
        let (value, rest) = value(rest.trim_start())?;
        pairs.push((name.trim_end().into(), value));
        text = rest.trim_start();
    }
    Ok(pairs)
}

/// The value that `text` starts with, and what follows it.
fn value(text: &str) -> Result<(String, &str), BadAddress> {
    let is_quoted = text.starts_with('\'');
    let (mut rest, mut value) = (text[usize::from(is_quoted)..].chars(), String::new());
    loop {
        match rest.next() {
            None if is_quoted => return Err("a quoted value has no closing '".into()),
            None => break,
            Some('\\') => value.extend(rest.next()),
            Some('\'') if is_quoted => break,
            Some(letter) if letter.is_whitespace() && !is_quoted => break,
            Some(letter) => value.push(letter),
        }
    }
    Ok((value, rest.as_str()))
}

/// The word itself is not quoted, as it may be the rest of a password.
fn no_value(before: &Pairs) -> BadAddress {
    match before.last() {
        Some((name, _)) => format!("what follows {name} is not NAME=VALUE"),
        None => "it does not start with NAME=VALUE".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(name: &str, text: &str) -> String {
        parse(text).unwrap().into_iter().rfind(|pair| pair.0 == name).unwrap().1
    }

    #[test]
    fn values_are_unquoted_and_decoded() {
        assert_eq!(value_of("password", r"host = db password = 'it\'s a \\ b' port=1"), r"it's a \ b");
        assert_eq!(value_of("sslrootcert", "host=db sslrootcert=a://b"), "a://b");
        assert_eq!(value_of("password", "postgres://app:p@s#s%2F@db/shop"), "p@s#s/");
        assert_eq!(value_of("password", "postgres://db?password=a+b@c"), "a+b@c");
        assert_eq!(value_of("options", "postgres://db?options=-c+a%3Db"), "-c a=b");
        assert_eq!(value_of("options", "postgres://db?options=-c%20a%3Db+1"), "-c a=b+1");
    }
}
