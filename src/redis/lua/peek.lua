-- Removes the entries that are done, and returns the stream's length and its first entries, flat:
-- place, write id, signature and write of each.
-- KEYS: the stream, the hash of waiting ids. ARGV: most entries, then place and id of each done.
for i = 2, #ARGV, 2 do
    -- The same id may have been queued again since another drainer removed this entry.
    if redis.call('XDEL', KEYS[1], ARGV[i]) == 1 then
        redis.call('HDEL', KEYS[2], ARGV[i + 1])
    end
end
local reply = { redis.call('XLEN', KEYS[1]) }
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', ARGV[1])) do
    reply[#reply + 1] = entry[1]
    for field = 2, 6, 2 do
        reply[#reply + 1] = entry[2][field] or ''
    end
end
return reply
