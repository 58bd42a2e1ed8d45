-- Sets the copy of a counter, unless a restock has ended the generation in which it was read.
-- KEYS: the copy. ARGV: the generation, the life, the value.
if string.match(redis.call('GET', KEYS[1]) or '', '^(%d+) ') == ARGV[1] then
    redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. ARGV[3], 'PX', ARGV[2])
end
