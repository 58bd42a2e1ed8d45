-- Replays a file of ready-made requests, separated by NULs, so that wrk formats nothing while it is timed.
local requests, count, at = {}, 0, 0

function init(args)
  collectgarbage("stop")
  local file = assert(io.open(args[1], "rb"))
  for request in file:read("*a"):gmatch("%Z+") do
    count = count + 1
    requests[count] = request
  end
  file:close()
end

function request()
  at = at % count + 1
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"replies":%d,"refused":%d,"broken":%d,"bytes":%d,"micros":%d,"p99_micros":%d}\n',
    summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    summary.bytes, summary.duration, latency:percentile(99)))
end
