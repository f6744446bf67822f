CREATE TABLE accounts (name text PRIMARY KEY, total integer NOT NULL, history integer[] NOT NULL);
