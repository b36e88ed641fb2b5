-- The queue. LIFE, how long a sign of life counts, is set by script.go.

local function entry(token, mode, ttl, channel)
  return channel .. SEP .. mode .. SEP .. ttl .. SEP .. token
end

-- One sign of life stands for all of a Locker's waiters on this name.
local function beat(channel)
  if call('ZADD', Q, -(now() + LIFE), channel) == 1 then
    call('ZREMRANGEBYSCORE', Q, string.format('(-%d', now()), 0)
  end
  call('PEXPIRE', Q, LIFE)
end

-- Returns the waiter's ticket: the same one for as long as it keeps its place.
local function enqueue(token, mode, ttl, channel)
  local member = entry(token, mode, ttl, channel)
  local ticket = score(Q, member)
  if ticket == 0 then
    local last = tonumber(call('ZRANGE', Q, -1, -1, 'WITHSCORES')[2] or 0)
    ticket = math.max(last + 1, micros())
    call('ZADD', Q, ticket, member)
  end
  return ticket
end

-- Hands the lock to the waiters at the front for as long as there is room.
-- Returns K's new value, and whether anyone still waits.
--
-- A handed lease ends no later than its Locker's sign of life. So waiters that
-- die together hold up the others for one LIFE in all, however many they are.
local function serve(value)
  while true do
    local member = call('ZRANGEBYSCORE', Q, 1, '+inf', 'LIMIT', 0, 1)[1]
    if not member then
      call('DEL', Q)
      return value, false
    end
    if value and not isMode(value) then return value, true end
    local channel, mode, ttl, token = string.match(member, '^(.-)\31(.-)\31(%d+)\31(.*)$')
    local alive = channel and -score(Q, channel) - now() or 0
    if alive > 0 then
      if not admits(value, mode) then return value, true end
      value = grant(value, token, mode, math.min(tonumber(ttl), alive))
      -- An ACL may forbid the channel. The waiter's re-check then finds the grant.
      try('PUBLISH', channel, token .. SEP .. K)
    end
    call('ZREM', Q, member)
  end
end
