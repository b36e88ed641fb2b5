-- inspect: KEYS K Q H.
-- Returns strings: the number of waiters, the mode, then for each holder its
-- token and what is left of its lease (-1 if it has no end).
function operations.inspect()
  local value = call('GET', K)
  local out = {tostring(call('ZCOUNT', Q, 1, '+inf')), isMode(value) and value or ''}
  if isMode(value) then
    local holders = call('ZRANGEBYSCORE', H, now(), '+inf', 'WITHSCORES')
    for i = 1, #holders, 2 do
      out[i + 2], out[i + 3] = holders[i], whole(tonumber(holders[i + 1]) - now())
    end
  elseif value and value ~= RESERVED then
    out[3], out[4] = value, whole(call('PTTL', K))
  end
  return out
end
