-- What INFO says of persistence and memory, or nothing where it is denied.
-- KEYS: any key of the queue's, so that a cluster runs this on the node that holds it.
local function info(section)
    local reply = redis.pcall('INFO', section)
    return type(reply) == 'string' and reply or ''
end
return info('persistence') .. info('memory')
