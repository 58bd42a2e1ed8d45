//! Which columns look secret, and are left out unless the configuration lists them.

use crate::model::words;
use crate::postgres::Column;

/// A column is left out if its name holds one of these.
const SECRET_PARTS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "privatekey",
    "accesskey",
    "authkey",
    "signingkey",
    "cardnumber",
    "creditcard",
    "recoverycode",
    "backupcode",
    "resetcode",
    "sessionkey",
    "sessionid",
    "sessiondata",
    "socialsecurity",
    "encrypted",
    "confidential",
    "verificationcode",
    "confirmationcode",
];
/// Or if one of its words is among these.
const SECRET_WORDS: &[&str] = &[
    "pwd", "pw", "pass", "hash", "digest", "salt", "ssn", "otp", "totp", "mfa", "pin", "cvv", "cvc", "iban",
    "jwt",
];

/// In a table of tokens or sessions, the secret itself has one of these names.
const PLAIN_NAMES: &[&str] = &["key", "value", "code", "data", "payload", "sid", "sess"];

pub fn looks_secret(table: &str, column: &Column) -> bool {
    let name = column.name.to_lowercase();
    // `is_private` only says that something else is.
    let is_private = column.base != "bool" && words(&column.name).iter().any(|word| word == "private");
    let holds_secrets = has_secret_name(table) || words(table).iter().any(|word| word.starts_with("session"));
    let is_text_id = name == "id" && ["text", "varchar", "bpchar"].contains(&column.base.as_str());
    has_secret_name(&column.name)
        || is_private
        || holds_secrets && (is_text_id || PLAIN_NAMES.contains(&&*name))
}

fn has_secret_name(name: &str) -> bool {
    let words = words(&name.replace(|letter: char| letter.is_ascii_digit(), " "));
    let joined = words.concat();
    SECRET_PARTS.iter().any(|part| joined.contains(part))
        || words.iter().any(|word| SECRET_WORDS.contains(&word.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_secret(table: &str, name: &str, base: &str) -> bool {
        let mut column = Column::integer(name);
        column.base = base.into();
        looks_secret(table, &column)
    }

    #[test]
    fn secrets_are_told_from_their_lookalikes() {
        let secret =
            "password_hash passwordHash API_KEY resetToken pin userSSN otp2 pw_salt private_metadata";
        for name in secret.split(' ') {
            assert!(is_secret("users", name, "text"), "{name}");
        }
        for name in ["id", "shipping", "hashtag", "passenger", "key", "footprint", "email", "metadata"] {
            assert!(!is_secret("users", name, "text"), "{name}");
        }
        assert!(!is_secret("users", "is_private", "bool"));
    }

    #[test]
    fn a_plain_name_is_secret_in_a_table_of_secrets() {
        assert!(is_secret("authtoken_token", "key", "varchar") && is_secret("Session", "id", "text"));
        assert!(
            !is_secret("authtoken_token", "created", "timestamptz") && !is_secret("Session", "id", "int4")
        );
    }
}
