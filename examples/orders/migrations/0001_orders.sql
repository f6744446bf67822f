CREATE TABLE orders (
    id    text PRIMARY KEY,
    total bigint NOT NULL,
    paid  bigint NOT NULL DEFAULT 0 CHECK (paid BETWEEN 0 AND total)
);
