-- The tables and rows of format 1 in PostgreSQL 15, from pg_dump, and the trigger that counts them.
CREATE SCHEMA apalis;
CREATE EXTENSION hstore;
CREATE TABLE apalis.jobs (
    job bytea NOT NULL,
    id text NOT NULL,
    job_type text NOT NULL,
    status text DEFAULT 'Pending'::text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    max_attempts integer DEFAULT 25 NOT NULL,
    run_at timestamp with time zone DEFAULT now() NOT NULL,
    last_result jsonb,
    lock_at timestamp with time zone,
    lock_by text,
    done_at timestamp with time zone,
    priority integer DEFAULT 0,
    idempotency_key text,
    metadata public.hstore
);
CREATE TABLE apalis.seawall_queues (
    name text NOT NULL,
    capacity bigint NOT NULL,
    stored bigint NOT NULL
);
CREATE TABLE apalis.workers (
    id text NOT NULL,
    worker_type text NOT NULL,
    storage_name text NOT NULL,
    layers text DEFAULT ''::text NOT NULL,
    last_seen timestamp with time zone DEFAULT now() NOT NULL,
    started_at timestamp with time zone
);
INSERT INTO apalis.jobs VALUES ('\x01a2646974656d66616e63686f7265636f756e7401', '01MBGP15P56QJDFTT01V0AZN66', 'orders', 'Killed', 1, 25, '2027-01-04 15:45:33.393732+00', '{"Err": "the service failed: call 2 failed"}', NULL, NULL, NULL, 0, NULL, '');
INSERT INTO apalis.jobs VALUES ('\x01a2646974656d64726f706565636f756e7402', '01MBGP17MW9K8FXD6C37Y9FZRG', 'orders', 'Pending', 0, 25, '2027-01-04 15:45:35+00', NULL, NULL, NULL, NULL, 0, NULL, '');
INSERT INTO apalis.jobs VALUES ('\x01a7666d6574686f64635055546375726c782868747470733a2f2f63726d2e6578616d706c652f636f6e74616374732f373f6e6f746966793d6e6f676865616465727381826f6964656d706f74656e63792d6b6579482273616d706c652264626f64794e7b226e616d65223a22416461227d6663616c6c6572f66772656d6f76656480656874747032f4', '01MBGP17NCFSSA7ZVCZBT269FZ', 'http', 'Pending', 0, 25, '2027-01-04 15:45:35+00', NULL, NULL, NULL, NULL, 0, NULL, '');
INSERT INTO apalis.seawall_queues VALUES ('orders', 100000, 2);
INSERT INTO apalis.seawall_queues VALUES ('http', 100000, 1);
INSERT INTO apalis.workers VALUES ('seawall-01MBGP15P9HBQQZCPYD7MPNS14', 'orders', 'seawall', 'Unspecified', '2027-01-04 15:45:35.385972+00', NULL);
ALTER TABLE ONLY apalis.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY apalis.seawall_queues
    ADD CONSTRAINT seawall_queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY apalis.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY apalis.jobs
    ADD CONSTRAINT fk_worker_lock_by FOREIGN KEY (lock_by) REFERENCES apalis.workers(id);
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
