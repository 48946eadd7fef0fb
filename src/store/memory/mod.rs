//! Stores and searches memory entries.

mod erasure;
pub(super) mod ngram_index;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use rusqlite::{OptionalExtension, Row, params};

use super::database::{convert_to_timestamp, get_now_ms};
use super::{Database, StoreError};
use crate::api::{Memory, MemoryFilter};
use crate::text;

const COLUMNS: &str = "memories.key, memories.value, type, importance, memories.tags, stored, expires";
const MAX_QUERY_WORD_COUNT: usize = 24;
/// Maximum number of matches of a word that is used for ranking, whose cost is linear in the matches.
const MAX_WORD_MATCH_COUNT: u32 = 400;
/// Maximum total number of matches to rank. A query's rarest words are counted first.
const MAX_RANKED_MATCH_COUNT: u32 = 1500;
/// Maximum number of common words in an `AND` query. Few entries match more words, and the query reads
/// the entire index of each word.
const MAX_CONJUNCTION_WORD_COUNT: usize = 8;

/// A namespace and the range of row IDs that its entries use.
struct MemoryNamespace {
    id: i64,
    entry_ids: RangeInclusive<i64>,
}

impl Database {
    /// Deletes `deleted_keys` and stores `entries` in one transaction. Returns how many of `deleted_keys`
    /// existed.
    pub(crate) fn update_memory(
        &mut self,
        namespace: &str,
        deleted_keys: &[String],
        entries: &[Memory],
    ) -> Result<usize, StoreError> {
        self.ensure_writable()?;
        let mut removed_count = 0;
        self.edit_memory(|| {
            self.connection.prepare_cached("INSERT OR IGNORE INTO namespaces (name) VALUES (?)")?.execute([namespace])?;
            let MemoryNamespace { id: namespace_id, entry_ids } = self.find_namespace(namespace)?;
            let mut delete = self.connection.prepare_cached("DELETE FROM memories WHERE namespace = ? AND key = ?")?;
            for key in deleted_keys {
                removed_count += delete.execute(params![namespace_id, key])?;
            }
            let mut replaced_count = 0;
            for Memory { key, value, kind, importance, tags, stored, expires } in entries {
                replaced_count += delete.execute(params![namespace_id, key])?;
                self.connection
                    .prepare_cached("INSERT INTO memories VALUES (coalesce((SELECT max(id) FROM memories WHERE id BETWEEN ?1 AND ?2), ?1) + 1, ?, ?, ?, ?, ?, ?, ?, ?)")?
                    .execute(params![
                        entry_ids.start(), entry_ids.end(), namespace_id, key, value, text::get_wire_name(kind), importance, serde_json::to_string(tags)?,
                        stored.as_millisecond(), expires.map(|time| time.as_millisecond())
                    ])?;
                ngram_index::index_entry(&self.connection, self.connection.last_insert_rowid(), key, value)?;
            }
            self.connection
                .prepare_cached("DELETE FROM namespaces WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM memories WHERE namespace = ?1)")?
                .execute([namespace_id])?;
            Ok(removed_count + replaced_count)
        })?;
        Ok(removed_count)
    }

    pub(crate) fn list_memories(
        &self,
        namespace: &str,
        filter: &MemoryFilter,
    ) -> Result<Vec<Memory>, StoreError> {
        let MemoryFilter { key, kind, tags, min_importance, is_for_prompt, offset, limit } = filter;
        let key_condition = if key.is_some() { "key = ?2" } else { "?2 IS NULL" };
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM memories WHERE namespace = ?1 AND {key_condition} AND coalesce(expires > ?3, 1) AND coalesce(type = ?4, 1)
             AND importance >= ?5 AND NOT (?6 AND type = 'workflow-state')
             AND (?7 = '[]' OR EXISTS (SELECT 1 FROM json_each(tags) AS own WHERE own.value IN (SELECT value FROM json_each(?7))))
             ORDER BY importance DESC, id DESC LIMIT ?8 OFFSET ?9"
        ))?;
        let namespace_id = self.find_namespace(namespace)?.id;
        let kind = kind.as_ref().map(text::get_wire_name);
        let tags = serde_json::to_string(tags)?;
        let values = params![
            namespace_id,
            key,
            get_now_ms(),
            kind,
            min_importance,
            is_for_prompt,
            tags,
            limit.map_or(-1, i64::from),
            offset
        ];
        statement.query_and_then(values, parse_memory_row)?.collect()
    }

    /// Searches for `query`, which is plain text without operators. Returns, in this order: the entries with
    /// its rare words, by rank; the newest entries with all common words; entries with any common word;
    /// and, for text that the tokenizer cannot split into words, the newest entries that contain it
    /// literally.
    pub(crate) fn search_memory(
        &self,
        namespace: &str,
        query: &str,
        limit: u32,
        is_for_prompt: bool,
    ) -> Result<Vec<Memory>, StoreError> {
        let entry_ids = self.find_namespace(namespace)?.entry_ids;
        let mut count_statement = self.connection.prepare_cached(
            "SELECT count(*) FROM (SELECT 1 FROM memory_words WHERE memory_words MATCH ? AND rowid BETWEEN ? AND ? LIMIT ?)",
        )?;
        let mut counted_phrases = Vec::new();
        for word in query
            .split(|character: char| {
                character.is_whitespace() || (character.is_ascii() && !character.is_ascii_alphanumeric())
            })
            .filter(|word| !word.is_empty())
            .take(MAX_QUERY_WORD_COUNT)
        {
            let phrase = format!("\"{word}\"");
            let parameters = params![phrase, entry_ids.start(), entry_ids.end(), MAX_WORD_MATCH_COUNT + 1];
            let match_count: u32 = count_statement.query_row(parameters, |row| row.get(0))?;
            if match_count > 0 {
                counted_phrases.push((match_count, phrase));
            }
        }
        counted_phrases.sort_by_key(|(match_count, _)| *match_count);
        let mut rare_phrases = Vec::new();
        let mut common_phrases = Vec::new();
        let mut total_match_count = 0;
        for (match_count, phrase) in counted_phrases {
            total_match_count += match_count;
            let is_rare = match_count <= MAX_WORD_MATCH_COUNT && total_match_count <= MAX_RANKED_MATCH_COUNT;
            if is_rare { rare_phrases.push(phrase) } else { common_phrases.push(phrase) }
        }
        let word_index = "memory_words(?1) AS hits CROSS JOIN memories ON id = hits.rowid";
        let ngram_index = "memory_letters(?1) AS hits CROSS JOIN memories ON id = hits.rowid";
        let newest_first = "hits.rowid DESC";
        let literal = query.trim();
        let mut results: Vec<Memory> = Vec::new();
        for (source, match_query, order, literal) in [
            (
                word_index,
                rare_phrases.join(" OR "),
                "bm25(memory_words, 2.0, 1.0, 2.0), importance DESC",
                None,
            ),
            (
                word_index,
                common_phrases[..common_phrases.len().min(MAX_CONJUNCTION_WORD_COUNT)].join(" AND "),
                newest_first,
                None,
            ),
            (word_index, common_phrases.join(" OR "), newest_first, None),
            (ngram_index, ngram_index::build_match_query(literal), newest_first, Some(literal)),
        ] {
            if match_query.is_empty() || results.len() >= limit as usize {
                continue;
            }
            let mut statement = self.connection.prepare_cached(&format!(
                "SELECT {COLUMNS} FROM {source} WHERE hits.rowid BETWEEN ?2 AND ?3
                 AND coalesce(expires > ?4, 1) AND NOT (?5 AND type = 'workflow-state')
                 AND (?7 IS NULL OR instr(memories.value, ?7) OR instr(memories.key, ?7)) ORDER BY {order} LIMIT ?6"
            ))?;
            for entry in statement.query_and_then(
                params![
                    match_query,
                    entry_ids.start(),
                    entry_ids.end(),
                    get_now_ms(),
                    is_for_prompt,
                    limit,
                    literal
                ],
                parse_memory_row,
            )? {
                let entry = entry?;
                if results.len() < limit as usize && results.iter().all(|result| result.key != entry.key) {
                    results.push(entry);
                }
            }
        }
        Ok(results)
    }

    /// An unknown `name` maps to the ID 0, which has no entries.
    fn find_namespace(&self, name: &str) -> Result<MemoryNamespace, StoreError> {
        let mut statement = self.connection.prepare_cached("SELECT id FROM namespaces WHERE name = ?")?;
        let id: i64 = statement.query_row([name], |row| row.get(0)).optional()?.unwrap_or(0);
        Ok(MemoryNamespace { id, entry_ids: id << 32..=(id << 32) + i64::from(u32::MAX) })
    }
}

fn parse_memory_row(row: &Row<'_>) -> Result<Memory, StoreError> {
    let (key, value, kind, importance, tags, stored, expires): (_, _, String, _, String, _, Option<i64>) =
        row.try_into()?;
    Ok(Memory {
        key,
        value,
        kind: serde_json::from_value(kind.into())?,
        importance,
        tags: serde_json::from_str(&tags)?,
        stored: convert_to_timestamp(stored),
        expires: expires.map(convert_to_timestamp),
    })
}
