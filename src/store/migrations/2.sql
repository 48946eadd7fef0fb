-- JSON: the session's `access` and `files`.
ALTER TABLE sessions ADD COLUMN terms TEXT NOT NULL DEFAULT '{}';

-- It is staged, and its copy has or may have changes that are neither applied nor discarded.
ALTER TABLE sessions ADD COLUMN has_changes INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sessions_with_changes ON sessions (id) WHERE has_changes;
