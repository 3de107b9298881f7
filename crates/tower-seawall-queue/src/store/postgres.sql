-- `CREATE SCHEMA IF NOT EXISTS` would need the right to create one even if it exists.
DO $$ BEGIN
    IF to_regnamespace('seawall') IS NULL THEN CREATE SCHEMA seawall; END IF;
END $$;

CREATE TABLE seawall.queue_catalog (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    format BIGINT NOT NULL,
    capacity BIGINT NOT NULL,
    -- A running count makes the capacity exact, with no scan for each insert.
    stored BIGINT NOT NULL DEFAULT 0,
    -- The ids of the keys that its records may be encrypted with, 8 bytes each.
    key_ids BYTEA NOT NULL DEFAULT ''
);

CREATE TABLE seawall.queue_requests (
    -- The order of arrival. No value is used twice.
    seq BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue BIGINT NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    -- 0 ready, 1 blocked, 2 being sent, 3 dead, 4 dead and overtaken.
    state BIGINT NOT NULL,
    -- In milliseconds since 1970: the next attempt or, while it is being sent, the lease's end.
    due BIGINT NOT NULL,
    order_key BIGINT,
    idempotent BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    -- 1 if a lease on it ran out, so that nobody knows whether it was sent.
    abandoned BIGINT NOT NULL DEFAULT 0,
    worker BIGINT,
    failure BYTEA,
    record BYTEA NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE UNIQUE INDEX queue_by_id ON seawall.queue_requests (queue, id);
CREATE INDEX queue_by_due ON seawall.queue_requests (queue, state, due, seq);
CREATE INDEX queue_by_key ON seawall.queue_requests (order_key, state, seq)
WHERE order_key IS NOT NULL;

-- Takes the queue's lock, skips a request for which there is no room, and blocks one whose key has
-- a live request. In a trigger, all that costs no round trip.
CREATE FUNCTION seawall.queue_admit() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    UPDATE seawall.queue_catalog SET stored = stored + 1 WHERE id = NEW.queue AND stored < capacity;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF NEW.state = 0 AND NEW.order_key IS NOT NULL THEN
        PERFORM FROM seawall.queue_requests WHERE order_key = NEW.order_key AND state < 3 LIMIT 1;
        IF FOUND THEN
            NEW.state = 1;
        END IF;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER queue_admit BEFORE INSERT ON seawall.queue_requests
FOR EACH ROW EXECUTE FUNCTION seawall.queue_admit();
