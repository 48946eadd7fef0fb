//! An n-gram index for text that the word tokenizer cannot split: scripts without spaces, and symbols.
//!
//! The index has unigrams and bigrams, because many words in these scripts are shorter than a trigram.
//! A match is only a candidate, which the search then checks against the entry's text.

use std::collections::BTreeSet;

use rusqlite::{Connection, params};

/// The start of the Thai block, the first script in Unicode that is written without spaces.
const FIRST_UNSPACED_CHARACTER: char = '\u{e00}';
/// Maximum n-grams in a query. Additional terms increase the cost and exclude few candidates.
const MAX_QUERY_TERM_COUNT: usize = 24;

pub(super) fn index_entry(connection: &Connection, id: i64, key: &str, value: &str) -> rusqlite::Result<()> {
    let terms: BTreeSet<_> =
        [key, value].into_iter().flat_map(|text| list_ngrams(text, 1).chain(list_ngrams(text, 2))).collect();
    if !terms.is_empty() {
        connection
            .prepare_cached("INSERT INTO memory_letters (rowid, terms) VALUES (?, ?)")?
            .execute(params![id, Vec::from_iter(terms).join(" ")])?;
    }
    Ok(())
}

/// Populates the index with the entries that existed before a migration created it.
pub(crate) fn index_all_entries(connection: &Connection) -> rusqlite::Result<()> {
    let mut statement = connection.prepare("SELECT id, key, value FROM memories ORDER BY id")?;
    for entry in statement.query_map([], |row| <(i64, String, String)>::try_from(row))? {
        let (id, key, value) = entry?;
        index_entry(connection, id, &key, &value)?;
    }
    Ok(())
}

/// Returns an FTS5 query that matches every entry that contains `literal`, or an empty string if the word
/// index is sufficient.
pub(super) fn build_match_query(literal: &str) -> String {
    let characters: Vec<char> = literal.chars().collect();
    if characters.is_empty() || !needs_ngram_index(&characters) {
        return String::new();
    }
    let terms: BTreeSet<_> = list_ngrams(literal, characters.len().min(2)).collect();
    terms.into_iter().take(MAX_QUERY_TERM_COUNT).collect::<Vec<_>>().join(" AND ")
}

/// Returns the n-grams of `length` characters that need this index, in hexadecimal so that each is one
/// token.
fn list_ngrams(text: &str, length: usize) -> impl Iterator<Item = String> {
    let characters: Vec<char> = text.chars().collect();
    let encode_ngram =
        |ngram: &[char]| ngram.iter().map(|character| format!("u{:x}", u32::from(*character))).collect();
    characters
        .windows(length)
        .filter(|ngram| needs_ngram_index(ngram))
        .map(encode_ngram)
        .collect::<Vec<_>>()
        .into_iter()
}

fn needs_ngram_index(characters: &[char]) -> bool {
    characters.iter().any(|character| *character >= FIRST_UNSPACED_CHARACTER)
        || !characters.iter().any(|character| character.is_alphanumeric())
}
