-- The size of the session's directories. NULL until they are measured, and again after each job.
ALTER TABLE sessions ADD COLUMN disk_bytes INTEGER;
UPDATE sessions SET disk_bytes = 0 WHERE closed IS NOT NULL;
CREATE INDEX unmeasured_sessions ON sessions (id) WHERE disk_bytes IS NULL;
CREATE INDEX sessions_on_disk ON sessions (has_changes, disk_bytes) WHERE disk_bytes > 0;
