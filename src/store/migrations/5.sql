-- The letters, and pairs of letters, that `memory_words` cannot find. `memory/ngram_index.rs` fills it.
CREATE VIRTUAL TABLE memory_letters USING fts5 (
    terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii
);
CREATE TRIGGER memory_letters_removed AFTER DELETE ON memories BEGIN
    DELETE FROM memory_letters WHERE rowid = old.id;
END;
