-- What writes need beside the tables of write_tables.sql. This script can be run again, also over
-- any earlier version.

-- A restore that stopped half way leaves the tables without their keys.
DO $$ BEGIN
    IF to_regclass('levee.receipts_pkey') IS NULL THEN
        ALTER TABLE levee.receipts ADD PRIMARY KEY (id);
    END IF;
    IF to_regclass('levee.installation_pkey') IS NULL THEN
        ALTER TABLE levee.installation ADD PRIMARY KEY (id);
    END IF;
END $$;
CREATE INDEX IF NOT EXISTS receipts_expiring ON levee.receipts (created_at) WHERE refused IS NULL;
CREATE INDEX IF NOT EXISTS receipts_refused ON levee.receipts (created_at, id) WHERE refused IS NOT NULL;

INSERT INTO levee.installation SELECT WHERE NOT EXISTS (SELECT FROM levee.installation);
