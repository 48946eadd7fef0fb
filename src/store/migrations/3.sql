-- How a delegated job was routed. These rows hold no content, and outlive the forgetting of their job.
CREATE TABLE routes (
    job TEXT NOT NULL UNIQUE,
    day TEXT NOT NULL,
    name TEXT NOT NULL,
    model TEXT,
    -- The job that this one escalates.
    escalates TEXT UNIQUE,
    rating TEXT,
    -- JSON: the route as the job's view shows it.
    shown TEXT NOT NULL
) STRICT;
