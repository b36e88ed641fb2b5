-- tick: KEYS K Q H X; ARGV token, the interval, X's life, its sender's earlier tokens that have run nothing.
-- Begins the tick that is due, unless another has. X is "<the last that began> <its uuid>".
-- Returns a time within the tick that token has begun, which is now unless this is a repeat. Otherwise
-- it returns minus the time until the next, or 0 if token does not hold the lock or the master is paused.
--
-- A token begins one tick at most, so that a late copy cannot use up the next. A repeat writes too,
-- because WAIT covers only a connection's own writes.
function operations.tick(token, interval, life, idle)
  if locksShut or call('GET', K) ~= token then return 0 end
  local id, due = string.sub(token, 1, 36), now() - now() % interval
  local last, by = string.match(call('GET', X) or '', '^(%d+) (%S+)')
  if by == id then
    due = tonumber(last)
  elseif last and tonumber(last) >= due and not (tonumber(last) == due and string.find(idle, by, 1, true)) then
    return now() - due - interval
  end
  write(whole(due) .. ' ' .. id, 'PX', life)
  return math.max(due, math.min(now(), due + interval - 1))
end
