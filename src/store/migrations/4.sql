CREATE TABLE namespaces (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE
) STRICT;

CREATE TABLE memories (
    -- The namespace's id is its upper half, so that a search of one namespace is a range of the index.
    -- The lower half grows with each entry.
    id INTEGER PRIMARY KEY,
    namespace INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    type TEXT NOT NULL,
    importance INTEGER NOT NULL,
    -- JSON.
    tags TEXT NOT NULL,
    stored INTEGER NOT NULL,
    expires INTEGER,
    UNIQUE (namespace, key)
) STRICT;
CREATE INDEX memories_by_importance ON memories (namespace, importance);
CREATE INDEX expiring_memories ON memories (expires) WHERE expires IS NOT NULL;

CREATE VIRTUAL TABLE memory_words USING fts5 (
    key, value, tags, content = memories, content_rowid = id, tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER memory_added AFTER INSERT ON memories BEGIN
    INSERT INTO memory_words (rowid, key, value, tags) VALUES (new.id, new.key, new.value, new.tags);
END;
CREATE TRIGGER memory_removed AFTER DELETE ON memories BEGIN
    INSERT INTO memory_words (memory_words, rowid, key, value, tags) VALUES ('delete', old.id, old.key, old.value, old.tags);
END;
