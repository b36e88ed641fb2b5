-- What a paused master does in place of acquire. It does not even confirm a grant that it
-- has: that may have lapsed, and passed to another, in writes that it lacks. Nor does it take
-- one back, since this may be a late copy.
-- Returns strings: whether others leave the name 'free', 'open' to this mode or 'held'; and the
-- ticket or 0. A name that is free and has a record is 'recorded'.
local function withhold(token, mode, ttl, channel, record)
  if channel ~= '' and isFull(H) then error(full, 0) end
  requireMaster(H)
  local value = call('GET', K)
  local state = 'held'
  if not value or value == RESERVED or value == token then state = record and 'recorded' or 'free'
  elseif holds(value, token) or admits(value, mode) then state = 'open' end
  local ticket = 0
  if channel ~= '' then
    beat(channel)
    if holds(value, token) then -- its turn has come, and is kept for it as a hand-off is
      grant(value, token, mode, math.min(tonumber(ttl), LIFE))
      ticket = 1
    else
      ticket = enqueue(token, mode, ttl, channel)
    end
  end
  return {state, whole(ticket)}
end

-- Reports whether it has given token the lock, which was free.
local function takeFree(token, ttl)
  local reply = allocate('SET', K, token, 'NX', 'PX', ttl)
  if reply and reply.err then error(reply.err, 0) end
  return reply
end

-- acquire: KEYS K Q H; ARGV token, mode, ttl, channel, minimum hold.
-- Returns 1 if token holds the lock for ttl from now, 0 if it is refused, or
-- minus its ticket if it waits. An empty channel means "do not wait". In a
-- pause it answers as withhold does. Over maxmemory it refuses a held name to
-- one who does not wait, confirms a grant, and otherwise fails. It confirms none that
-- begins an attempt, which only claim says.
--
-- Sending it again is how a waiter shows life, notices a grant and confirms one.
local function acquire(token, mode, ttl, channel, min, begins)
  if locksShut then return withhold(token, mode, ttl, channel) end
  local queued = not unawaited and call('EXISTS', Q) == 1
  if not queued and mode == '' and min == '0' and takeFree(token, ttl) then return 1 end

  local value = call('GET', K)
  if isFull(H) then
    local has = holds(value, token)
    if not has and channel == '' and value ~= RESERVED and not admits(value, mode) then return 0 end
    if not has or begins then error(full, 0) end
    overdraw()
  end
  if queued and channel ~= '' then beat(channel) end
  if not full and (queued or value == RESERVED) then value, queued = serve(value) end
  if (not queued and admits(value, mode)) or holds(value, token) then
    -- A late copy of a plain SET NX can grant a token that is still in the queue.
    if queued then call('ZREM', Q, entry(token, mode, ttl, channel)) end
    min = tonumber(min)
    local ends = min > 0 and now() + min + 1
    grant(value, token, mode, math.max(tonumber(ttl), min))
    if ends then
      call('ZADD', H, -ends, SEP .. token)
      if mode == '' then call('PEXPIRE', H, min) end
    end
    return 1
  end

  if channel == '' then return 0 end
  if not queued then beat(channel) end
  return -enqueue(token, mode, ttl, channel)
end
operations.acquire = acquire

-- acquireRun: KEYS K Q H of each name; ARGV how many names, and then as for acquire.
-- Answers as acquire does for the first name. If token gets that, it goes on in order to the first
-- that is held or awaited, and returns how many it has. As many acquires could have done just that,
-- so it cannot deadlock, and of two that want the same names one gets all.
function operations.acquireRun(names, token, mode, ttl, channel, min)
  local got = acquire(token, mode, ttl, channel, min)
  if got ~= 1 then return got end
  local queues = {}
  for i = 1, names - 1 do queues[i] = KEYS[passed + 3 * i + 2] end
  local quiet = call('EXISTS', unpack(queues)) == 0
  unawaited = true
  for i = 1, #queues do
    K, Q, H = KEYS[passed + 3 * i + 1], queues[i], KEYS[passed + 3 * i + 3]
    if not quiet and call('EXISTS', Q) == 1 or acquire(token, mode, ttl, '', min) ~= 1 then return i end
  end
  return #queues + 1
end
