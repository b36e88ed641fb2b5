-- renew: KEYS K; ARGV token, ttl.  renewShared: KEYS K Q H; ARGV token, ttl.
-- Return 1 if token holds the lock for at least ttl from now, else 0.
-- They always write, because WAIT covers only a connection's own writes.
function operations.renew(token, ttl)
  if call('GET', K) ~= token then return 0 end
  return call('PEXPIRE', K, math.max(tonumber(ttl), call('PTTL', K)))
end

function operations.renewShared(token, ttl)
  local value = call('GET', K)
  if not holds(value, token) then return 0 end
  overdraw()
  grant(value, token, value, tonumber(ttl))
  return 1
end

-- extend: KEYS K Q H; ARGV token, ttl.
-- A renewal by one who does not know the mode, and whose token may be any text. What
-- stands in for a holder is none, and another library's key may have no expiry.
function operations.extend(token, ttl)
  if token == RESERVED or string.find(token, SEP, 1, true) then return 0 end
  local value = call('GET', K)
  if isMode(value) then return operations.renewShared(token, ttl) end
  if value == token and call('PTTL', K) == -1 then return 1 end
  return operations.renew(token, ttl)
end
