-- A running count for each queue makes its bound exact, with no scan for each insert.
CREATE TABLE IF NOT EXISTS seawall_queues (
    name TEXT PRIMARY KEY,
    capacity INTEGER NOT NULL,
    stored INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TRIGGER IF NOT EXISTS seawall_admit AFTER INSERT ON Jobs BEGIN
    UPDATE seawall_queues SET stored = stored + 1 WHERE name = NEW.job_type;
    SELECT RAISE(ABORT, 'seawall: the queue is full')
    FROM seawall_queues WHERE name = NEW.job_type AND stored > capacity;
END;

CREATE TRIGGER IF NOT EXISTS seawall_remove AFTER DELETE ON Jobs BEGIN
    UPDATE seawall_queues SET stored = stored - 1 WHERE name = OLD.job_type;
END;
