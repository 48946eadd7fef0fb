-- Times are milliseconds since 1970, UTC.

CREATE TABLE sessions (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    -- The agent's own id for it.
    conversation TEXT NOT NULL,
    started INTEGER NOT NULL,
    closed INTEGER
) STRICT;

CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    session TEXT NOT NULL,
    -- The supervisor that runs it, which is alive for as long as its lock is held.
    owner TEXT NOT NULL,
    request_id TEXT UNIQUE,
    request_digest TEXT NOT NULL,
    -- The prompt, abridged.
    task TEXT NOT NULL,
    status TEXT NOT NULL,
    error TEXT,
    started INTEGER NOT NULL,
    ended INTEGER,
    -- It runs, or was interrupted and has been neither followed up nor closed.
    is_open INTEGER NOT NULL DEFAULT 1,
    -- Of its output, events and ledger content, once it has ended.
    bytes INTEGER NOT NULL DEFAULT 0,
    -- JSON: the result, the error, and where the final message lies in the output.
    ending TEXT
) STRICT;
CREATE INDEX unfinished_jobs ON jobs (owner) WHERE ended IS NULL;
CREATE INDEX ended_jobs ON jobs (ended) WHERE ended IS NOT NULL;
CREATE INDEX open_jobs ON jobs (session) WHERE is_open;
CREATE INDEX jobs_by_session ON jobs (session);

-- A job's output (stream 0) and its events (stream 1). `start` is the offset of the first byte.
CREATE TABLE blocks (
    job TEXT NOT NULL,
    stream INTEGER NOT NULL,
    start INTEGER NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (job, stream, start)
) STRICT;

CREATE TABLE ledger (
    seq INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    job TEXT NOT NULL,
    type TEXT NOT NULL,
    approval TEXT,
    kind TEXT,
    decision TEXT,
    decider TEXT,
    erased INTEGER,
    digest TEXT NOT NULL,
    hash TEXT NOT NULL,
    -- Forgetting a job empties these two, and changes nothing else.
    salt TEXT,
    content TEXT
) STRICT;
CREATE INDEX ledger_by_job ON ledger (job);

-- A figure that was not reported is NULL. `day` is local, and `model` is empty if unknown.
CREATE TABLE usage (
    job TEXT NOT NULL,
    day TEXT NOT NULL,
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    input INTEGER,
    output INTEGER,
    total INTEGER,
    premium REAL,
    multiplier REAL,
    UNIQUE (job, day, model)
) STRICT;
CREATE INDEX usage_by_day ON usage (day);

-- One row.
CREATE TABLE totals (
    ledger_entries INTEGER NOT NULL,
    ledger_hash TEXT NOT NULL,
    content_bytes INTEGER NOT NULL
) STRICT;
INSERT INTO totals VALUES (0, '', 0);
