CREATE TABLE order_events (
    position bigserial PRIMARY KEY,
    "order"  text NOT NULL,
    step     text NOT NULL,
    cents    integer NOT NULL
);
