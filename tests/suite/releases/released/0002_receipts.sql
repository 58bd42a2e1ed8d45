-- One row for each write that must apply only once, committed with the write itself.
CREATE TABLE levee.receipts (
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
CREATE INDEX receipts_expiring ON levee.receipts (created_at) WHERE refused IS NULL;
CREATE INDEX receipts_refused ON levee.receipts (created_at, id) WHERE refused IS NOT NULL;
