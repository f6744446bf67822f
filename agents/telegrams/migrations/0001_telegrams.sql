-- go-caatsm's two tables, where they do not exist yet, and a table of keys beside them.
-- Nothing that exists is altered, so go-caatsm can run on the database afterwards.

DO $$ BEGIN
    -- Even with IF NOT EXISTS, these would need rights that a role taking over may lack.
    IF to_regnamespace('aviation') IS NULL THEN
        CREATE SCHEMA aviation;
    END IF;

    IF to_regclass('aviation.telegrams') IS NULL THEN
        CREATE TABLE aviation.telegrams (
            uuid                 uuid NOT NULL,
            message_id           text,
            date_time            text,
            priority_indicator   text,
            primary_address      text,
            secondary_addresses  text,
            originator           text,
            originator_date_time text,
            category             text,
            content              text,
            body_data            jsonb,
            status               text NOT NULL DEFAULT 'parsed',
            error_reason         text,
            received_at          timestamptz NOT NULL,
            parsed_at            timestamptz,
            dispatched_at        timestamptz,
            need_dispatch        boolean,
            PRIMARY KEY (uuid, received_at)
        );
        CREATE INDEX ON aviation.telegrams (message_id, date_time);
        CREATE INDEX ON aviation.telegrams USING brin (received_at) WITH (autosummarize = on);
    END IF;
END $$;

CREATE TABLE IF NOT EXISTS aviation.telegrams_raw (
    uuid         uuid NOT NULL,
    status       text NOT NULL,
    error_reason text,
    content      text NOT NULL,
    received_at  timestamptz NOT NULL,
    metadata     jsonb,
    PRIMARY KEY (uuid, received_at)
);

-- A hypertable's unique indexes must include received_at, so uniqueness is kept here.
-- aviation.telegram_keys is go-caatsm's own, and is left alone.
CREATE TABLE IF NOT EXISTS aviation.streamapp_keys (
    message_id    text COLLATE "C" NOT NULL,
    date_time     text COLLATE "C" NOT NULL,
    slot          text COLLATE "C" NOT NULL,  -- empty for the first row with the pair
    identity      text NOT NULL,
    content_hash  bytea NOT NULL,
    row_uuid      uuid NOT NULL,
    received_at   timestamptz NOT NULL,
    first_of_pair boolean NOT NULL,
    stored_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (message_id, date_time, slot)
);
