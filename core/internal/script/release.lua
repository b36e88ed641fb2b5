-- release: KEYS K Q H; ARGV token.
-- Returns 1 if token held the lock, else 0. Either way the queue moves on. What is
-- left of a minimum hold stays, but for force, which only leave gives.
local function release(token, force)
  local value = call('GET', K)
  local mine = holds(value, token)
  local beside = call('EXISTS', Q, H)
  if beside == 0 then return mine and call('DEL', K) or 0 end
  local awaited = beside == 2 or not (mine and isMode(value)) -- since then there is an H
  if not awaited and call('ZCOUNT', H, '-inf', '+inf') == 1 then -- it is the last, and has no minimum hold
    call('DEL', K, H)
    return 1
  end

  if not mine then
    overdraw()
  else
    local ends = -score(H, SEP .. token)
    local left = ends > 0 and not force and ends - now() or 0
    call('ZREM', H, token, SEP .. token) -- which does for an overdraw
    -- What remains of a minimum hold passes to a stand-in, which no late
    -- renewal can extend and no second release can free.
    local standin = token .. SEP .. 'released'
    if isMode(value) then
      if left > 0 then call('ZADD', H, ends, standin) end
      value = cover(value)
    elseif left > 0 then
      call('SET', K, standin, 'PX', left)
    else
      call('DEL', K, H)
      value = false
    end
  end
  if awaited then serve(value) end
  return mine and 1 or 0
end
operations.release = release

-- leave: KEYS K Q H; ARGV token, mode, ttl, channel.
-- Undoes an acquire, whatever became of it. A minimum hold does not apply.
local function leave(token, mode, ttl, channel)
  call('ZREM', Q, entry(token, mode, ttl, channel))
  return release(token, true)
end
operations.leave = leave
