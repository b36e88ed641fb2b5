-- fence: KEYS K Q H X; ARGV token.
-- Returns a number above every earlier one for this name, or 0 if token does not
-- hold the lock. X covers calls within one microsecond and short steps back of
-- the clock; the clock covers everything that loses X.
function operations.fence(token)
  if call('GET', K) ~= token then return 0 end
  local number = math.max(tonumber(call('GET', X) or 0) + 1, micros())
  write(whole(number), 'PX', '60000')
  return number
end
