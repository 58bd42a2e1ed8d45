-- Deletes the oldest receipts that are past the age $1, of queued writes if $2, and says whether more are due. It
-- takes at most $3, and stops with the one that brings their size to $4. pg_column_size reads no large value.
-- Gateways take turns by the lock $5, as they would only wait for each other's rows.
--
-- The receipts of queued writes leave a mark, which is a row that is no write's receipt. Its `created_at` is
-- infinity, so that it never expires, and its `digest` is the Unix time of the newest that has expired.
-- A column or a logged table for that time would halt the subscribers of a publication.
WITH due AS (
    SELECT id, created_at, pg_column_size(outcome) AS bytes FROM levee.receipts
    WHERE refused IS NULL AND created_at < now() - $1::interval AND queued = $2
        AND (SELECT pg_try_advisory_xact_lock($5))
    ORDER BY created_at LIMIT $3
), taken AS (
    SELECT id FROM (
        SELECT id, sum(bytes) OVER (ORDER BY created_at ROWS UNBOUNDED PRECEDING) - bytes AS start FROM due
    ) AS placed WHERE start < $4
), expired AS (
    DELETE FROM levee.receipts WHERE id = ANY (ARRAY(TABLE taken))
    RETURNING extract(epoch FROM created_at)::int8 AS at
), old_marks AS (
    DELETE FROM levee.receipts WHERE refused IS NULL AND created_at = 'infinity' AND $2 AND EXISTS (TABLE expired)
    RETURNING digest::int8 AS at
), new_mark AS (
    INSERT INTO levee.receipts (id, digest, resource, queued, outcome, created_at)
    SELECT gen_random_uuid(), max(at)::text, '', false, '{"result":"diverted"}', 'infinity'
    FROM (TABLE expired UNION ALL TABLE old_marks) AS times HAVING $2 AND count(*) > 0
)
SELECT count(*) = $3 OR count(*) > (SELECT count(*) FROM expired) FROM due
