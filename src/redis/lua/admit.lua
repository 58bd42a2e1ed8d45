-- Takes from the copy of a counter, in order, each amount that fits. A copy is its generation, a
-- space, and what is left, if that is known.
-- KEYS: the copy. ARGV: a new generation and its life, for where there is none; then the amounts.
-- Returns the generation, and then a flag for each amount: 1 if it may go on to Postgres.
local generation, value = string.match(redis.call('GET', KEYS[1]) or '', '^(%d+) (.*)$')
if not generation then
    generation, value = ARGV[1], ''
    redis.call('SET', KEYS[1], generation .. ' ', 'PX', ARGV[2])
end
local before = tonumber(value)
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
    redis.call('SET', KEYS[1], string.format('%s %.0f', generation, left), 'KEEPTTL')
end
return reply
