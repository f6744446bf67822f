CREATE TABLE IF NOT EXISTS faults (name text PRIMARY KEY, how text NOT NULL);
CREATE TABLE IF NOT EXISTS calls (number serial, key text, event text);
CREATE TABLE IF NOT EXISTS events (number serial, key text, event text, UNIQUE (key, event));
