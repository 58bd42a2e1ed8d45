//! Splits a query string into its parameters.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::syntax;

/// Both parts are still percent-encoded.
#[derive(Debug, Clone, Copy)]
pub struct Parameter<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

pub fn parameters(query: &str) -> impl Iterator<Item = Parameter<'_>> {
    query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        Parameter { name, value }
    })
}

/// Whether a read of a row or a batch can ignore all of its parameters but `ids`.
pub fn is_plain(query: &str) -> bool {
    parameters(query).all(|parameter| match &*parameter.decoded_name() {
        "select" => parameter.selects_all(),
        _ => !parameter.is_filter(),
    })
}

impl<'a> Parameter<'a> {
    /// The name and the value. `None` unless both are UTF-8.
    pub fn decoded(self) -> Option<(String, String)> {
        let decode =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8().ok().map(Cow::into_owned);
        decode(self.name).zip(decode(self.value))
    }

    pub fn decoded_name(self) -> Cow<'a, str> {
        percent_decode_str(self.name).decode_utf8_lossy()
    }

    /// Whether its value, as that of `select`, asks for what a read gives anyway.
    pub fn selects_all(self) -> bool {
        matches!(self.value, "" | "*" | "%2A" | "%2a")
    }

    /// Whether PostgREST would take it for a filter, even one that Levee does not offer or cannot read.
    pub fn is_filter(self) -> bool {
        let value = || percent_decode_str(self.value).decode_utf8_lossy();
        self.name != "ids" && syntax::is_filter(&self.decoded_name(), &value())
    }
}
