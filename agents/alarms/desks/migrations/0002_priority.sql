-- Higher is more urgent.
ALTER TABLE desk_tickets ADD COLUMN IF NOT EXISTS priority integer NOT NULL DEFAULT 0;
