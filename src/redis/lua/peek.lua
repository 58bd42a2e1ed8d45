-- Removes the entries that are done, and returns the stream's length and its first entries, flat:
-- place, write id, signature and write of each.
-- KEYS: the stream, the hash of waiting ids. ARGV: most entries, enough bytes, then place and id
-- of each done.
for i = 3, #ARGV, 2 do
    -- The same id may have been queued again since another drainer removed this entry.
    if redis.call('XDEL', KEYS[1], ARGV[i]) == 1 then
        redis.call('HDEL', KEYS[2], ARGV[i + 1])
    end
end
local reply = { redis.call('XLEN', KEYS[1]) }
-- Entries are read one by one, so that Redis copies none beyond the one that makes enough bytes.
local from, bytes = '-', 0
for _ = 1, tonumber(ARGV[1]) do
    local entry = redis.call('XRANGE', KEYS[1], from, '+', 'COUNT', 1)[1]
    if not entry then
        break
    end
    reply[#reply + 1] = entry[1]
    for field = 2, 6, 2 do
        reply[#reply + 1] = entry[2][field] or ''
        bytes = bytes + #reply[#reply]
    end
    if bytes >= tonumber(ARGV[2]) then
        break
    end
    local time, sequence = string.match(entry[1], '(%d+)-(%d+)')
    from = string.format('%s-%d', time, sequence + 1)
end
return reply
