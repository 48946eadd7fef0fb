-- By default FTS5 only appends a marker for a deleted row, and its terms stay in the index.
-- `rebuild` erases the terms of the entries that earlier formats deleted.
INSERT INTO memory_words (memory_words, rank) VALUES ('secure-delete', 1);
INSERT INTO memory_words (memory_words) VALUES ('rebuild');

-- `secure-delete` must read a row's terms, which a contentless table does not have.
DROP TABLE memory_letters;
CREATE VIRTUAL TABLE memory_letters USING fts5 (terms, detail = none, columnsize = 0, tokenize = ascii);
INSERT INTO memory_letters (memory_letters, rank) VALUES ('secure-delete', 1);
