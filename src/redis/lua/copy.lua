-- Sets the copy of a counter, unless a restock has ended the generation in which it was read.
-- KEYS: the copy. ARGV: the generation, the life, the value.
if redis.call('HGET', KEYS[1], 'generation') == ARGV[1] then
    redis.call('HSET', KEYS[1], 'left', ARGV[3])
    redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
