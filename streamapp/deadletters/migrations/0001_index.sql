-- The index is derived from the dead-letter topics, and its tables agree only as a whole.
-- So when one has vanished and this file runs again, all of them start afresh.
DROP TABLE IF EXISTS streamapp.dlq_topics, streamapp.dlq_entries, streamapp.dlq_records,
    streamapp.dlq_trend;

CREATE TABLE streamapp.dlq_topics (
    topic     integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name      text NOT NULL UNIQUE,
    next      bigint NOT NULL DEFAULT 0,     -- the first offset not yet folded
    last_mark bytea NOT NULL DEFAULT ''      -- tells the last record folded from any other
);

-- Text here is for reading and searching. The exact bytes are in dlq_records.
CREATE TABLE streamapp.dlq_entries (
    position   bigint NOT NULL,
    at         timestamptz NOT NULL,
    changed_at timestamptz NOT NULL,
    size       bigint NOT NULL,
    topic      integer NOT NULL,
    actions    integer NOT NULL,
    unsent     boolean NOT NULL,
    status     text COLLATE "C" NOT NULL,    -- 'pruned:STATUS' once only this stub is left
    cause      text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,
    kind       text COLLATE "C" NOT NULL,
    repairs    text COLLATE "C" NOT NULL,
    message_id text NOT NULL,
    error      text NOT NULL,
    search     text COLLATE "C" NOT NULL,
    PRIMARY KEY (topic, position),
    UNIQUE (id, topic)
);
CREATE INDEX ON streamapp.dlq_entries (topic, status, at, position);
CREATE INDEX ON streamapp.dlq_entries (cause, status);
CREATE INDEX ON streamapp.dlq_entries (repairs) WHERE repairs <> '';

-- The records that counted: each entry's own, then its actions and resolutions.
CREATE TABLE streamapp.dlq_records (
    entry    bigint NOT NULL,                -- the entry's position
    position bigint NOT NULL,
    topic    integer NOT NULL,
    request  text,                           -- set for an action
    value    bytea NOT NULL,
    PRIMARY KEY (topic, entry, position)
);

CREATE TABLE streamapp.dlq_trend (
    topic  integer NOT NULL,
    minute bigint NOT NULL,                  -- since the epoch
    change bigint NOT NULL,                  -- in the number of open entries
    PRIMARY KEY (topic, minute)
);
