-- No unique key: nothing but the inbox keeps an event from being applied twice.
CREATE TABLE order_events (
    position   bigserial,
    event      integer NOT NULL,
    edited     boolean NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
