//! The words that the name of a table or a column is made of.

/// The words of a name in lower case, as `order`, `item` for `OrderItem` and for `order_item`.
pub fn words(name: &str) -> Vec<String> {
    spelled(name).split(['_', '-']).map(str::to_owned).collect()
}

/// `name` in lower case, with a `-` where a capital starts a word, and a `_` for all that cannot be in a path.
pub fn spelled(name: &str) -> String {
    let parts = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    let parts = parts.map(|part| part.trim_matches('-')).filter(|part| !part.is_empty());
    let letters: Vec<char> = parts.collect::<Vec<_>>().join("_").chars().collect();
    let mut spelled = String::new();
    for (place, letter) in letters.iter().enumerate() {
        let starts_word = letter.is_ascii_uppercase()
            && match (letters[..place].last(), letters.get(place + 1)) {
                // The last capital of `APIKey`.
                (Some(before), Some(after)) if before.is_ascii_uppercase() => after.is_ascii_lowercase(),
                (Some(before), _) => before.is_ascii_lowercase() || before.is_ascii_digit(),
                (None, _) => false,
            };
        spelled.extend(starts_word.then_some('-'));
        spelled.push(letter.to_ascii_lowercase());
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capitals_become_dashes_and_other_names_stay() {
        for (table, name) in [
            ("OrderItem", "order-item"),
            ("order_items", "order_items"),
            ("_CategoryToPost", "category-to-post"),
            ("APIKey", "api-key"),
            ("S3Object", "s3-object"),
            ("USERS", "users"),
            ("-odd  \"name\"", "odd_name"),
        ] {
            assert_eq!(spelled(table), name);
        }
    }
}
