-- One row for each alarm, committed before its ticket or comment is sent.
CREATE TABLE alarm_intents (
    marker text PRIMARY KEY,
    alarm_id text NOT NULL,
    attempt integer NOT NULL,
    token uuid NOT NULL,  -- names the call that claimed this attempt
    state text NOT NULL CHECK (state IN ('sending', 'unsent', 'written')),
    ticket text,  -- the result; until then, the maintenance ticket that a comment is for
    claimed_at timestamptz NOT NULL DEFAULT now()
);

-- Which unclear attempt each message reported. Its next redrive may replace that attempt alone.
CREATE TABLE alarm_doubts (
    marker text NOT NULL REFERENCES alarm_intents ON DELETE CASCADE,
    origin text NOT NULL,
    redrive integer NOT NULL,
    attempt integer NOT NULL,
    PRIMARY KEY (marker, origin)
);
