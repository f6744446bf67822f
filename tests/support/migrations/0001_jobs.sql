CREATE TABLE calls (id text, attempt int, pid int, at timestamptz DEFAULT clock_timestamp());
CREATE TABLE effects (id text, position bigserial);
