-- A row is committed together with its message's effects.
CREATE TABLE IF NOT EXISTS streamapp.inbox (
    applied_at bigint NOT NULL,              -- seconds since the epoch
    call       uuid NOT NULL,                -- the transaction
    partition  integer NOT NULL,
    redrive    bigint NOT NULL,
    duplicate  boolean NOT NULL DEFAULT false,
    prefix     text COLLATE "C" NOT NULL,
    pipeline   text COLLATE "C" NOT NULL,
    key        bytea NOT NULL,               -- the identity and fingerprint, as in a done marker
    origin     bytea NOT NULL,
    result     bytea,
    PRIMARY KEY (prefix, pipeline, key)
);
CREATE INDEX IF NOT EXISTS inbox_age ON streamapp.inbox (applied_at);

CREATE TABLE IF NOT EXISTS streamapp.inbox_sends (
    call  uuid PRIMARY KEY,
    sends bytea NOT NULL
);

CREATE TABLE IF NOT EXISTS streamapp.inbox_pruned (
    prefix   text COLLATE "C" NOT NULL,
    pipeline text COLLATE "C" NOT NULL,
    before   bigint NOT NULL,
    PRIMARY KEY (prefix, pipeline)
);
