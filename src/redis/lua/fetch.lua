-- Gets entries, and locks each key that the caller will have to load.
-- KEYS: n entries, then their n locks.
-- ARGV: lock token ('' takes no lock), lock time in ms, epoch, time now in ms, then n positions.
-- Returns the n entries, then n flags: 1 where another holds the lock.
-- The test here only spares a round trip. The caller judges each entry itself.
local n = #KEYS / 2
local reply = redis.call('MGET', unpack(KEYS, 1, n))
local now = tonumber(ARGV[4])
for i = 1, n do
    local wanted = ARGV[1] ~= ''
    if wanted and reply[i] and #reply[i] >= 32 then
        local epoch, position, expiry = struct.unpack('>c8I8I8', reply[i], 9)
        wanted = epoch ~= ARGV[3] or position < tonumber(ARGV[4 + i]) or expiry <= now
    end
    -- pcall: a Redis that is too full to take the lock still gives what it has.
    local taken = wanted and not redis.pcall('SET', KEYS[n + i], ARGV[1], 'NX', 'PX', ARGV[2])
    reply[n + i] = taken and 1 or 0
end
return reply
