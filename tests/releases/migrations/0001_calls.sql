CREATE TABLE calls (
    position bigserial, name text, body bytea, attempt int, idempotency_key text, code text
);
CREATE TABLE delivered (name text, result text);
CREATE TABLE closed_roads AS SELECT 'the bridge' AS name;
