-- The two tables that writes need. They are logged, so a publication FOR ALL TABLES takes them in
-- and each subscriber needs them too. A column that is added here would halt those subscribers.

-- The id keeps databases apart in a shared Redis. The secret signs the writes queued there.
-- A restore can add rows; the one with the lowest id is in use.
CREATE TABLE IF NOT EXISTS levee.installation (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    secret uuid NOT NULL DEFAULT gen_random_uuid()
);

-- One row for each write that must apply only once, committed with the write itself. A row whose
-- created_at is infinity marks how far the receipts of queued writes have expired.
CREATE TABLE IF NOT EXISTS levee.receipts (
    id uuid PRIMARY KEY,
    -- Of the request, so that an Idempotency-Key sent with another request is noticed.
    digest text NOT NULL,
    resource text NOT NULL,
    queued boolean NOT NULL,
    outcome json NOT NULL,
    -- The request, kept only for a queued write that Postgres refused. Such a row never expires.
    refused json,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
