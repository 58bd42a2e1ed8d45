-- Appends a write to its resource's stream, unless it waits there already or the stream is full.
-- KEYS: the stream, the hash of waiting ids, the set of resources with a stream.
-- ARGV: resource, most entries, write id, request digest, signature, write, enough bytes.
local digest = redis.call('HGET', KEYS[2], ARGV[3])
if digest then
    return digest == ARGV[4] and 'accepted' or 'reused'
end
local length, size = redis.call('XLEN', KEYS[1]), 'bytes:' .. ARGV[1]
local bytes = length > 0 and tonumber(redis.call('HGET', KEYS[2], size)) or 0
if length >= tonumber(ARGV[2]) or bytes >= tonumber(ARGV[7]) then
    return 'full'
end
redis.call('XADD', KEYS[1], '*', 'id', ARGV[3], 'signature', ARGV[5], 'write', ARGV[6])
redis.call('HSET', KEYS[2], ARGV[3], ARGV[4], size, string.format('%.0f', bytes + #ARGV[6]))
redis.call('SADD', KEYS[3], ARGV[1])
return 'accepted'
