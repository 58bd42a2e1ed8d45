-- Takes from the copy of a counter, in order, each amount that fits.
-- KEYS: the copy. ARGV: the amounts. Returns a flag for each: 1 if it may go on to Postgres.
local before = tonumber(redis.call('GET', KEYS[1]))
local left = before
local admitted = {}
for i, amount in ipairs(ARGV) do
    local fits = not left or tonumber(amount) <= left
    if left and fits then
        left = left - tonumber(amount)
    end
    admitted[i] = fits and 1 or 0
end
if left ~= before then
    redis.call('SET', KEYS[1], string.format('%.0f', left), 'KEEPTTL')
end
return admitted
