-- Only indexes and their functions. So they cover the rows that exist, and those that a worker of
-- an earlier release goes on writing.

-- What a dead letter's own record is about: its identity's parts, its order key and its ids.
CREATE OR REPLACE FUNCTION streamapp.dlq_about(stored bytea) RETURNS bytea[]
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    letter jsonb;
    names bytea[];
BEGIN
    -- jsonb cannot hold a NUL.
    letter := replace(convert_from(stored, 'UTF8'), E'\\u0000', E'\\u0020');
    names := ARRAY[
        substr(decode(letter ->> 'key_base64', 'base64'), 1, 2000),
        convert_to(left(letter ->> 'transport_msg_id', 500), 'UTF8'),
        convert_to(left(letter ->> 'message_id', 500), 'UTF8')];
    FOR part IN 0 .. least(jsonb_array_length(letter -> 'identity'), 16) - 1 LOOP
        names := names || convert_to(left(letter -> 'identity' ->> part, 500), 'UTF8');
    END LOOP;
    RETURN array_remove(array_remove(names, NULL), '');
EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
    RETURN '{}';  -- one odd record must not stop the index
END $$;

CREATE INDEX ON streamapp.dlq_records USING gin (streamapp.dlq_about(value)) WHERE position = entry;

-- The settings keep the search to that index, and its bitmap exact. Any other plan parses records.
CREATE OR REPLACE FUNCTION streamapp.dlq_entries_about(names bytea[])
RETURNS TABLE (topic integer, entry bigint) LANGUAGE sql STABLE ROWS 10
SET enable_seqscan = off SET enable_indexscan = off SET work_mem = '64MB' SET jit = off AS $$
    SELECT topic, entry FROM streamapp.dlq_records
    WHERE streamapp.dlq_about(value) && names AND position = entry
$$;

-- Actions: those of one job, and those since some offset.
CREATE INDEX ON streamapp.dlq_records (request) WHERE request IS NOT NULL;
CREATE INDEX ON streamapp.dlq_records (topic, position) WHERE request IS NOT NULL;

CREATE INDEX ON streamapp.dlq_entries (topic, kind);
