-- Makes the database refuse chosen messages, for some seconds from when it first sees each.
-- Counting refusals would not do: the search for a batch's offender meets several in one attempt.

CREATE EXTENSION dblink;

CREATE TABLE attempts (pipeline text, message text, at timestamptz DEFAULT clock_timestamp());

-- A hold spends no attempt, and can outlast those seconds. So in a pipeline that has no hopeless
-- messages the refusals go on until the run has seen a retry, and deletes this row.
CREATE TABLE never_retried AS SELECT 'alarms' AS pipeline;

CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    id text := to_jsonb(NEW) ->> TG_ARGV[1];
    first_seen timestamptz := min(at) FROM attempts WHERE pipeline = TG_ARGV[0] AND message = id;
BEGIN
    -- On a connection of its own, so that the note outlives the rollback.
    PERFORM dblink_exec('{url}', format('INSERT INTO attempts VALUES (%L, %L)', TG_ARGV[0], id));
    IF first_seen IS NULL
        OR TG_ARGV[0] IN (TABLE never_retried)
        OR extract(epoch FROM clock_timestamp() - first_seen) < TG_ARGV[2]::float THEN
        RAISE 'the fault run refuses % for now', id;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER brief BEFORE INSERT ON aviation.telegrams FOR EACH ROW
    WHEN (NEW.priority_indicator = 'DD') EXECUTE FUNCTION refuse('telegrams', 'message_id', '0.9');
CREATE TRIGGER longer BEFORE INSERT ON aviation.telegrams FOR EACH ROW
    WHEN (NEW.priority_indicator = 'KK') EXECUTE FUNCTION refuse('telegrams', 'message_id', '3');
CREATE TRIGGER hopeless BEFORE INSERT ON aviation.telegrams FOR EACH ROW
    WHEN (NEW.priority_indicator = 'SS') EXECUTE FUNCTION refuse('telegrams', 'message_id', '1e9');

-- An alarm fails after its ticket is written, which is when a retry could write a second.
ALTER TABLE dashboard_alarm ADD flaky boolean, ADD linked_at timestamptz;

CREATE TRIGGER flaky BEFORE UPDATE ON dashboard_alarm FOR EACH ROW
    WHEN (NEW.flaky) EXECUTE FUNCTION refuse('alarms', 'id', '2');

CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.linked_at := clock_timestamp();
    RETURN NEW;
END $$;

CREATE TRIGGER stamp BEFORE UPDATE ON dashboard_alarm FOR EACH ROW EXECUTE FUNCTION stamp();
