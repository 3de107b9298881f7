-- postgres.sql explains the columns and the triggers.
CREATE TABLE seawall_queue_catalog (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    format INTEGER NOT NULL,
    capacity INTEGER NOT NULL,
    stored INTEGER NOT NULL DEFAULT 0,
    key_ids BLOB NOT NULL DEFAULT x''
);

CREATE TABLE seawall_queue_requests (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    queue INTEGER NOT NULL,
    id TEXT NOT NULL,
    state INTEGER NOT NULL,
    due INTEGER NOT NULL,
    order_key INTEGER,
    idempotent INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    abandoned INTEGER NOT NULL DEFAULT 0,
    worker INTEGER,
    failure BLOB,
    record BLOB NOT NULL
);

CREATE UNIQUE INDEX seawall_queue_by_id ON seawall_queue_requests (queue, id);
CREATE INDEX seawall_queue_by_due ON seawall_queue_requests (queue, state, due);
CREATE INDEX seawall_queue_by_key ON seawall_queue_requests (order_key, state)
WHERE order_key IS NOT NULL;

CREATE TRIGGER seawall_queue_admit BEFORE INSERT ON seawall_queue_requests BEGIN
    SELECT RAISE(IGNORE) FROM seawall_queue_catalog WHERE id = NEW.queue AND stored >= capacity;
    UPDATE seawall_queue_catalog SET stored = stored + 1 WHERE id = NEW.queue;
END;

CREATE TRIGGER seawall_queue_block AFTER INSERT ON seawall_queue_requests
WHEN NEW.state = 0 AND NEW.order_key IS NOT NULL BEGIN
    UPDATE seawall_queue_requests SET state = 1 WHERE seq = NEW.seq AND EXISTS (
        SELECT 1 FROM seawall_queue_requests
        WHERE order_key = NEW.order_key AND state < 3 AND seq <> NEW.seq);
END;
