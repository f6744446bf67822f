-- A database as go-caatsm leaves it. Range partitions stand in for TimescaleDB's hypertable:
-- both refuse a unique index without received_at.
CREATE SCHEMA aviation;
CREATE TABLE aviation.telegrams (
    uuid uuid NOT NULL, message_id text, date_time text, priority_indicator text,
    primary_address text, secondary_addresses text, originator text, originator_date_time text,
    category text, content text, body_data jsonb, status text NOT NULL DEFAULT 'parsed',
    error_reason text, received_at timestamptz NOT NULL, parsed_at timestamptz,
    dispatched_at timestamptz, need_dispatch boolean, PRIMARY KEY (uuid, received_at)
) PARTITION BY RANGE (received_at);
CREATE TABLE aviation.earlier PARTITION OF aviation.telegrams
    FOR VALUES FROM (MINVALUE) TO (now() - interval '1 day');
CREATE TABLE aviation.later PARTITION OF aviation.telegrams DEFAULT;
CREATE INDEX ON aviation.telegrams (message_id);
CREATE INDEX ON aviation.telegrams (date_time);
CREATE TABLE aviation.telegrams_raw (
    uuid uuid NOT NULL, status text NOT NULL, error_reason text, content text NOT NULL,
    received_at timestamptz NOT NULL, metadata jsonb, PRIMARY KEY (uuid, received_at)
);
CREATE TABLE aviation.telegram_keys (
    message_id text, date_time text, PRIMARY KEY (message_id, date_time)
);
