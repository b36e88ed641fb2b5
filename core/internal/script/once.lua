-- Once records. X is "1 <state> <attempt> <fingerprint> <uuid>\n<body>", where
-- uuid starts the token of the attempt's claim. The body of a running record is
-- the first line of the record before it.

-- Returns the record, or false, and its fields if this release can read them.
local function load()
  local record = try('GET', X)
  if type(record) == 'table' then
    if not string.find(record.err, 'WRONGTYPE') then error(record.err, 0) end
    return 'not a string'
  end
  if not record then return false end
  return record, string.match(record, '^1 (%l+) ([1-9]%d*) (%x+) ([%x-]+)\n')
end

-- Returns the record and its attempt if the record is the mark of an attempt that
-- token began.
local function markOf(token)
  local record, state, attempt, _, id = load()
  if state == 'running' and id == string.sub(token, 1, 36) then return record, attempt end
end

-- claim: KEYS K Q H X; ARGV token, ttl, channel, fingerprint, retention, rerun.
-- Returns the record if it settles the call. Otherwise it answers as acquire
-- does, with the attempt's number in place of 1.
local function claim(token, ttl, channel, fingerprint, retention, rerun)
  local record, state, attempt, stored, id = load()
  if record and (stored ~= fingerprint or (state ~= 'running' and state ~= 'failed')) then
    if channel ~= '' and call('EXISTS', K, Q) > 0 then leave(token, '', ttl, channel) end
    return record
  end
  local first = not record and channel == '' and call('SET', K, token, 'NX', 'PX', ttl)
  local got = first and 1 or acquire(token, '', ttl, channel, '0')
  if got <= 0 then return got end

  local me = string.sub(token, 1, 36)
  if id == me then return tonumber(attempt) end -- a repeat of this token's claim
  if state == 'running' and rerun == '' then
    -- This token holds the claim, so the mark's maker does not: its outcome is unknown.
    release(token)
    return record
  end
  attempt = tonumber(attempt or 0) + 1
  local before = record and string.match(record, '^.-\n') or ''
  call('SET', X, string.format('1 running %d %s %s\n%s', attempt, fingerprint, me, before), 'PX', retention)
  return attempt
end

-- keep: KEYS a key that only routes the call, X; ARGV token, retention.
-- Prolongs a running attempt's record, which must outlast its claim.
local function keep(token, retention)
  X = Q -- main.lua names the keys by position
  if not markOf(token) then return 0 end
  return call('PEXPIRE', X, retention)
end

-- unclaim: KEYS K Q H X; ARGV token, ttl, channel, the attempt that began or 0.
-- Undoes a claim, and answers as leave does. The attempt that began keeps its
-- mark. A later mark of that token was made by a late copy of the claim.
local function unclaim(token, ttl, channel, began)
  local was = leave(token, '', ttl, channel)
  local record, attempt = markOf(token)
  if record and tonumber(attempt) > tonumber(began) then
    local before = string.match(record, '\n(.+)$')
    if before then
      call('SET', X, before, 'KEEPTTL')
    elseif attempt == '1' then
      call('DEL', X)
    end
  end
  return was
end

-- decline: KEYS K Q H X; ARGV token.
-- Gives back a hand-off to a waiter that has gone, and answers as release does.
--
-- If that waiter got as far as confirming it, it has set a minimum hold or marked
-- an attempt. A release would make these look real to the next holder. So that
-- case is left to the waiter's own leave or unclaim, which takes back all of it.
local function decline(token)
  if score(H, SEP .. token) ~= 0 or markOf(token) then return 0 end
  return release(token)
end

-- store: KEYS K Q H X; ARGV token, record, retention.
-- Ends an attempt and releases its claim. Returns 0 if there is a record that is
-- not this token's, as when a newer attempt began.
local function store(token, new, retention)
  local record, _, _, _, id = load()
  local ours = not record or id == string.sub(token, 1, 36)
  if ours and try('SET', X, new, 'PX', retention).err then
    call('ZREM', H, '') -- a first write that cannot allocate: see release
    call('SET', X, new, 'PX', retention)
  end
  release(token)
  return ours and 1 or 0
end

-- forget: KEYS K Q H X; ARGV digest.
-- Deletes the record only if it has this digest, so that a late copy cannot
-- delete a newer one. Returns 1 if it did, 0 if there is no record, -1 while an
-- attempt runs, and otherwise the record's digest.
local function forget(digest)
  local record, state = load()
  if not record then return 0 end
  if state == 'running' and call('EXISTS', K) == 1 then return -1 end
  local found = redis.sha1hex(record)
  if found ~= digest then return found end
  return call('DEL', X)
end
