-- The operations of a Once attempt that has its claim, in the order of its life.

-- keep: KEYS a key that only routes the call, X; ARGV token, the mark's life.
-- Prolongs a running attempt's record, which must outlast its claim.
function operations.keep(token, life)
  X = Q -- main.lua names the keys by position
  if not markOf(token) then return 0 end
  return call('PEXPIRE', X, markExpiry(life, 'running'))
end

-- suspend: KEYS K Q H X; ARGV token, the mark's life, the retention beyond the claim, how
-- often the attempt has resumed.
-- Takes the mark back while its attempt only waits, and keeps the claim. Sent again, it
-- prolongs the record, as keep would. It returns 0 and does nothing if the claim is
-- gone, or if the attempt has resumed since this was sent.
function operations.suspend(token, life, retention, resumed)
  if call('GET', K) ~= token then return 0 end
  local attempt, pluses, before, fingerprint = markOf(token)
  if attempt and pluses > tonumber(resumed) then return 0 end
  takeBack(retention, attempt, pluses, before, fingerprint)
  local _, state = load()
  if state ~= 'done' then call('PEXPIRE', X, state == 'running' and markExpiry(life, state) or retention) end
  return 1
end

-- resume: KEYS K Q H X; ARGV token, the mark's life, how often the attempt has resumed
-- with this, its number, its fingerprint.
-- Marks the attempt again, whether its suspend has run or is still on its way. It
-- returns 0 if the claim is gone, or if an earlier attempt's result has come meanwhile.
-- It always writes, because WAIT covers only a connection's own writes.
function operations.resume(token, life, resumed, attempt, fingerprint)
  if call('GET', K) ~= token then return 0 end
  attempt, resumed = tonumber(attempt), tonumber(resumed)
  local record, state = load()
  local own, pluses, before = markOf(token)
  if own then
    attempt, resumed, record = own, math.max(resumed, pluses), before ~= '' and before
  elseif record and not precedes(attempt, fingerprint) then
    return 0
  end
  write(newMark(token, attempt, fingerprint, resumed, record), 'PX', markExpiry(life, state))
  return 1
end

-- disclaim: KEYS K Q H X; ARGV token, retention.
-- Ends an attempt whose work never began, so that it does not count. Returns 1.
function operations.disclaim(token, retention)
  takeBack(retention, markOf(token))
  release(token)
  return 1
end

-- unclaim: KEYS K Q H X; ARGV token, ttl, channel, the attempt that began or 0, retention.
-- Undoes a claim, fingerprint and all, and answers as leave does. The attempt that
-- began keeps its mark.
function operations.unclaim(token, ttl, channel, began, retention)
  local was = leave(token, '', ttl, channel)
  unmarkAfter(token, began, retention)
  return was
end

-- decline: KEYS K Q H X; ARGV token.
-- Gives back a hand-off to a waiter that has gone, and answers as release does.
--
-- If that waiter got as far as confirming it, it has set a minimum hold or marked
-- an attempt. A release would make these look real to the next holder. So that
-- case is left to the waiter's own leave or unclaim, which takes back all of it. So is a
-- lease that is longer than a hand-off's: it may have been extended from elsewhere.
function operations.decline(token)
  local left = isMode(call('GET', K)) and score(H, token) - now() or call('PTTL', K)
  if left > LIFE or score(H, SEP .. token) ~= 0 or markOf(token) then return 0 end
  return release(token)
end

-- store, restore: KEYS K Q H X; ARGV token, record, retention.
-- End an attempt and release its claim. They return 0 if there is a record that is
-- not this token's, as when a newer attempt began.
--
-- If there is none, store does nothing and returns -1: it may be a late copy, whose
-- record has been forgotten since. restore is for a sender that is still waiting. For a
-- result, a record that was suspended and never resumed is as good as none.
function operations.store(token, new, retention, evenIfMissing)
  local ending, attempt, fingerprint = string.match(new, '^1 (%l+) (%d+) (%x+) ')
  if attempt and unmarkAfter(token, attempt, retention) then -- which hid the attempts that came after this one
    release(token)
    return 0
  end
  local record, state, _, _, id = load()
  local ours = id == string.sub(token, 1, 36)
  if not ours then
    -- Attempts are numbered anew after a Forget, so a mark may be newer than its number says.
    ours = not record or ending == 'done' and precedes(attempt, fingerprint) and (state == 'failed' or call('GET', K) == token)
    if ours and not evenIfMissing then return -1 end
  end
  if ours then write(new, 'PX', retention) end
  release(token)
  return ours and 1 or 0
end

function operations.restore(token, new, retention)
  return operations.store(token, new, retention, true)
end
