CREATE TABLE orders (
    id        bigint NOT NULL,
    placed_at text   NOT NULL,
    cents     bigint NOT NULL,
    charge    text,
    PRIMARY KEY (id, placed_at)
);
