-- Holds off writers, and others who are opening, until the recount that follows is committed.
LOCK TABLE apalis.jobs IN SHARE ROW EXCLUSIVE MODE;

-- A running count for each queue makes its bound exact, with no scan for each insert.
CREATE TABLE IF NOT EXISTS apalis.seawall_queues (
    name TEXT PRIMARY KEY,
    capacity BIGINT NOT NULL,
    stored BIGINT NOT NULL
);

CREATE OR REPLACE FUNCTION apalis.seawall_count() RETURNS TRIGGER LANGUAGE plpgsql AS $$
DECLARE
    is_over BOOLEAN;
BEGIN
    IF TG_OP = 'DELETE' THEN
        UPDATE apalis.seawall_queues SET stored = stored - 1 WHERE name = OLD.job_type;
    ELSE
        UPDATE apalis.seawall_queues SET stored = stored + 1 WHERE name = NEW.job_type
        RETURNING stored > capacity INTO is_over;
        IF is_over THEN
            RAISE EXCEPTION 'seawall: the queue is full';
        END IF;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER seawall_count AFTER INSERT OR DELETE ON apalis.jobs
FOR EACH ROW EXECUTE FUNCTION apalis.seawall_count();
