-- Over maxmemory, asking gets a token nothing new: no lock, hold, place in a queue or
-- attempt. What has begun can go on and end, and a release still hands its name on.
--
-- Redis cannot be left to refuse. It does so only until a script's first write, even one
-- that changes nothing, and lets every later one allocate. So in a call that has an acquire
-- or a claim, the first write is one of allocate's, and Redis's answer stands for the call.

-- Redis's refusal if it is over maxmemory, false if it is not, and nil until it has said.
local full

-- Makes a write that Redis refuses over maxmemory. Returns its reply, or false if full.
local function allocate(...)
  if full then return false end
  local reply = try(...)
  local failure = type(reply) == 'table' and reply.err
  full = failure and string.find(failure, 'OOM ', 1, true) and failure or false
  return not full and reply
end

-- Returns full. The write changes nothing, and any other failure is left for a real one to meet.
local function isFull(holders)
  if full == nil then allocate('ZADD', holders, 'XX', '0', '') end
  return full
end

-- Lets the rest of the script allocate, by a write that does not.
local function overdraw()
  call('ZREM', H, '')
end

-- Sets X, even over maxmemory. The rest is SET's expiry.
local function write(value, ...)
  if try('SET', X, value, ...).err then
    overdraw()
    call('SET', X, value, ...)
  end
end
