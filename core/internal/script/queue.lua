-- The queue. LIFE, how long a sign of life counts, is set by script.go.

local function entry(token, mode, ttl, channel)
  return channel .. SEP .. mode .. SEP .. ttl .. SEP .. token
end

-- One sign of life stands for all of a Locker's waiters on this name.
local function beat(channel)
  if call('ZADD', Q, whole(-now() - LIFE), channel) == 1 then
    call('ZREMRANGEBYSCORE', Q, '(' .. whole(-now()), 0)
  end
  call('PEXPIRE', Q, LIFE)
end

-- Returns the waiter's ticket: the same one for as long as it keeps its place.
local function enqueue(token, mode, ttl, channel)
  local member = entry(token, mode, ttl, channel)
  local ticket = score(Q, member)
  if ticket == 0 then
    local last = tonumber(call('ZRANGE', Q, '-1', '-1', 'WITHSCORES')[2] or 0)
    ticket = math.max(last + 1, micros())
    call('ZADD', Q, whole(ticket), member)
  end
  return ticket
end

-- A script blocks Redis, so one call serves only so much of its queues. Dropping a
-- dead waiter costs 1 and a grant 5, which makes about 5 ms in all. Each serve may take
-- one step even so. One that is left with more to do sets unfinished, for main.lua.
local budget = 1000

-- Hands the lock to the waiters at the front for as long as there is room, unless
-- the master is paused. Their own re-checks do it after that.
-- Returns K's new value, and whether anyone still waits.
--
-- A handed lease ends no later than its Locker's sign of life. So waiters that
-- die together hold up the others for one LIFE in all, however many they are.
local function serve(value)
  if value == RESERVED then
    call('DEL', K)
    value = false
  end
  local stepped = false
  while true do
    local member = call('ZRANGEBYSCORE', Q, '1', '+inf', 'LIMIT', '0', '1')[1]
    if not member then
      call('DEL', Q)
      return value, false
    end
    if value and not isMode(value) or locksShut then return value, true end
    local channel, mode, ttl, token = string.match(member, '^(.-)\31(.-)\31(%d+)\31(.*)$')
    local alive = channel and -score(Q, channel) - now() or 0
    if alive > 0 and not admits(value, mode) then return value, true end
    if stepped and budget <= 0 then
      -- A free K would let a plain SET NX past the queue.
      if not value then call('SET', K, RESERVED, 'PX', 1000) end
      unfinished = true
      return value or RESERVED, true
    end
    if alive > 0 then
      value = grant(value, token, mode, math.min(tonumber(ttl), alive))
      -- An ACL may forbid the channel. The waiter's re-check then finds the grant.
      try('PUBLISH', channel, token .. SEP .. K)
    end
    call('ZREM', Q, member)
    stepped, budget = true, budget - (alive > 0 and 5 or 1)
  end
end

-- serve: KEYS K Q H.
-- Carries an unfinished hand-off on, and returns 1.
function operations.serve()
  overdraw()
  serve(call('GET', K))
  return 1
end
