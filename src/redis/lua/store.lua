-- Releases the locks that are still the caller's, and stores entries.
-- KEYS: n entries, then their n locks.
-- ARGV: lock token, then for each entry its bytes ('' stores nothing) and its life in ms.
local n = #KEYS / 2
local holders = redis.call('MGET', unpack(KEYS, n + 1))
local ours = {}
local failure
for i = 1, n do
    if holders[i] == ARGV[1] then
        ours[#ours + 1] = KEYS[n + i]
    end
    -- Before the DEL: once a script has written, Redis no longer holds it to maxmemory.
    if ARGV[2 * i] ~= '' and not failure then
        local stored = redis.pcall('SET', KEYS[i], ARGV[2 * i], 'PX', ARGV[2 * i + 1])
        failure = stored.err and stored
    end
end
if #ours > 0 then
    redis.call('DEL', unpack(ours))
end
return failure or 0
