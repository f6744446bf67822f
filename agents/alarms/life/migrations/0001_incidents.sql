-- One row for each occurrence or group, and so for each ticket.
CREATE TABLE alarm_incidents (
    marker text PRIMARY KEY,
    version integer NOT NULL,  -- for compare-and-set
    began timestamptz NOT NULL,
    group_key text,
    group_number integer,  -- of two workers that start a key's next group, one succeeds
    ticket text,
    course jsonb NOT NULL,  -- what the ticket has heard, and is still owed
    updated_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (group_key, group_number)
);

CREATE INDEX alarm_incidents_by_group ON alarm_incidents (group_key, began)
    WHERE group_key IS NOT NULL;
CREATE INDEX alarm_incidents_by_ticket ON alarm_incidents (ticket);

-- One row for each alarm, as its newest message left it.
CREATE TABLE alarm_states (
    marker text PRIMARY KEY,
    version integer NOT NULL,
    alarm_id text NOT NULL,
    incident text REFERENCES alarm_incidents ON DELETE CASCADE,
    firing boolean NOT NULL,
    init_time timestamptz,
    received timestamptz NOT NULL,
    origins text[] NOT NULL,  -- of the messages received at that very time
    last_active timestamptz NOT NULL,
    turns integer NOT NULL,  -- clears and refires with this init_time
    updated_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX alarm_states_by_incident ON alarm_states (incident, firing);

-- Since when each of on_clear, on_escalate and on_refire has been switched on.
CREATE TABLE alarm_switches (
    installation text NOT NULL,
    setting text NOT NULL,
    since timestamptz NOT NULL,
    PRIMARY KEY (installation, setting)
);
