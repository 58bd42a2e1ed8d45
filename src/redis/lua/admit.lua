-- Takes from the copy of a counter, in order, each amount that fits.
-- KEYS: the copy. ARGV: a new generation and its life, for where there is none; then the amounts.
-- Returns the generation, and then a flag for each amount: 1 if it may go on to Postgres.
local generation = redis.call('HGET', KEYS[1], 'generation')
if not generation then
    generation = ARGV[1]
    redis.call('HSET', KEYS[1], 'generation', generation)
    redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
local before = tonumber(redis.call('HGET', KEYS[1], 'left'))
local left = before
local reply = { generation }
for i = 3, #ARGV do
    local fits = not left or tonumber(ARGV[i]) <= left
    if left and fits then
        left = left - tonumber(ARGV[i])
    end
    reply[#reply + 1] = fits and 1 or 0
end
if left ~= before then
    redis.call('HSET', KEYS[1], 'left', string.format('%.0f', left))
end
return reply
