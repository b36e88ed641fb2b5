-- How a Once call begins.

-- Returns the reply that stands for what load found: the record and 0, or the start and the size
-- of a large one, and then what is left of its life.
local function recorded(record)
  if size <= LARGE then return {record, '0', whole(lifeLeft)} end
  return {string.sub(record, 1, 256), whole(size), whole(lifeLeft)}
end

-- Returns the reply for a mark: its attempt's number, plus DOUBT unless it follows a failure or
-- nothing. DOUBT is set by script.go.
local function begun(attempt, mark)
  return (attempt == 1 or string.find(mark, '\n%+*1 failed ')) and attempt or attempt + DOUBT
end

-- claim: KEYS K Q H X; ARGV token, ttl, channel, fingerprint, the mark's life, rerun.
-- Returns the record if it settles the call. Otherwise it answers as acquire does, but as begun
-- does for a grant. In a pause a mark settles nothing: its result may be on its way back.
function operations.claim(token, ttl, channel, fingerprint, life, rerun)
  local record, state, attempt, stored, id = load()
  if record and (stored ~= fingerprint or (state ~= 'running' and state ~= 'failed')) then
    if channel ~= '' and call('EXISTS', K, Q) > 0 then leave(token, '', ttl, channel) end
    return recorded(record)
  end
  if claimsShut then return withhold(token, '', ttl, channel, record) end
  local first = not record and channel == '' and not prefaced and takeFree(token, ttl)
  local repeated, barred = id == string.sub(token, 1, 36), state == 'running' and rerun == ''
  local got = first and 1 or acquire(token, '', ttl, channel, '0', not repeated and not barred)
  if got ~= 1 then return got end

  if repeated then return begun(tonumber(attempt), record) end
  if barred then
    -- This token holds the claim, so the mark's maker does not: its outcome is unknown.
    release(token)
    return recorded(record)
  end
  attempt = (record and id ~= NOBODY) and attempt + 1 or 1
  local mark = newMark(token, attempt, fingerprint, 0, record)
  call('SET', X, mark, 'PX', markExpiry(life, state))
  return begun(attempt, mark)
end

-- read: KEYS K Q H X.
-- Returns the whole record, or 0 if there is none.
function operations.read()
  return call('GET', X) or 0
end
