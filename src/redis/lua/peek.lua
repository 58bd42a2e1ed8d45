-- Removes the entries that are done, and returns the stream's length, its bytes and its first entries, flat:
-- place, write id, signature and write of each.
-- KEYS: the stream, the hash of waiting ids. ARGV: resource, most entries, enough bytes, then place, id and
-- bytes of each done.
local size, freed = 'bytes:' .. ARGV[1], 0
for i = 4, #ARGV, 3 do
    -- The same id may have been queued again since another drainer removed this entry.
    if redis.call('XDEL', KEYS[1], ARGV[i]) == 1 then
        redis.call('HDEL', KEYS[2], ARGV[i + 1])
        freed = freed + ARGV[i + 2]
    end
end
-- What an earlier release queued was never counted, so the count may be too low until the stream is empty.
local length = redis.call('XLEN', KEYS[1])
local left = length > 0 and math.max((redis.call('HGET', KEYS[2], size) or 0) - freed, 0) or 0
if freed > 0 and left > 0 then
    redis.call('HSET', KEYS[2], size, string.format('%.0f', left))
elseif freed > 0 then
    redis.call('HDEL', KEYS[2], size)
end
local reply = { length, left }
-- Entries are read one by one, so that Redis copies none beyond the one that makes enough bytes.
local from, bytes = '-', 0
for _ = 1, tonumber(ARGV[2]) do
    local entry = redis.call('XRANGE', KEYS[1], from, '+', 'COUNT', 1)[1]
    if not entry then
        break
    end
    reply[#reply + 1] = entry[1]
    for field = 2, 6, 2 do
        reply[#reply + 1] = entry[2][field] or ''
        bytes = bytes + #reply[#reply]
    end
    if bytes >= tonumber(ARGV[3]) then
        break
    end
    local time, sequence = string.match(entry[1], '(%d+)-(%d+)')
    from = string.format('%s-%d', time, sequence + 1)
end
return reply
