-- Once records. X is "1 <state> <attempt> <fingerprint> <uuid>\n<body>", where
-- uuid starts the token of the attempt's claim.
--
-- A running record is a mark. Its body is a "+" for each time that the attempt has
-- resumed, then the head of the record before it. A head is a record's first line
-- and its pluses.
--
-- A record's state decides its expiry. A result or a failure gets the retention. A mark
-- may be left as an unknown outcome at any time, so it gets the mark's life, which is
-- longer, and nothing shortens that while the record is running.

-- The uuid of a failed record that only keeps a fingerprint: no attempt has begun.
local NOBODY = '00000000-0000-0000-0000-000000000000'

local function noAttempt(fingerprint) return string.format('1 failed 1 %s %s\n', fingerprint, NOBODY) end

-- Returns a record's state, attempt, fingerprint and uuid.
local function fieldsOf(record)
  return string.match(record, '^1 (%l+) ([1-9]%d*) (%x+) ([%x-]+)\n')
end

local function headOf(record) return string.match(record, '^.-\n%+*') end

-- What the last record that load found has left, and its size.
local lifeLeft, size

-- Returns the record, or false, and its fields if this release can read them. Of a
-- record of over LARGE bytes, which script.go sets, it reads only the start.
local function load()
  lifeLeft = call('PTTL', X)
  if lifeLeft == -2 then return false end
  local record = try('GETRANGE', X, '0', '1023')
  if type(record) == 'table' then
    if not string.find(record.err, 'WRONGTYPE') then error(record.err, 0) end
    size = 0
    return 'not a string'
  end
  size = #record
  if size == 1024 then
    size = call('STRLEN', X)
    if size <= LARGE then record = call('GET', X) end
  end
  if size == 0 and call('EXISTS', X) == 0 then return false end -- the embedded server's keys can expire in a script
  return record, fieldsOf(record or '')
end

-- Returns the record's attempt, if it is the mark of one that token began. Then come
-- how often that has resumed, the head before it or '', and its fingerprint.
local function markOf(token)
  local record, state, attempt, fingerprint, id = load()
  if state ~= 'running' or id ~= string.sub(token, 1, 36) then return end
  local pluses, before = string.match(record, '\n(%+*)(.*)$')
  return tonumber(attempt), #pluses, before, fingerprint
end

-- Reports whether the record is one that this attempt's suspend may have put back.
local function precedes(attempt, fingerprint)
  local _, state, last, stored, id = load()
  return stored == fingerprint and (id == NOBODY or state ~= 'done' and tonumber(last) < tonumber(attempt))
end

-- Returns token's mark, to be written over record, which may be false.
local function newMark(token, attempt, fingerprint, resumed, record)
  return string.format('1 running %d %s %s\n%s%s', attempt, fingerprint, string.sub(token, 1, 36),
    string.rep('+', resumed), record and headOf(record) or '')
end

-- Returns the expiry for a mark that stays, or that replaces a record of this state. An
-- unknown outcome may be put back with it, and its call may have had a longer retention.
local function markExpiry(life, state)
  if state ~= 'running' then return life end
  return whole(math.max(tonumber(life), call('PTTL', X)))
end

-- Replaces a mark with the head that was before it.
local function putBack(head, retention)
  if string.find(head, '^1 running ') then write(head, 'KEEPTTL') else write(head, 'PX', retention) end
end

-- Puts back what was there before the mark for which markOf gave these, but keeps the
-- fingerprint. A mark that was restored without the unknown outcome before it stays.
local function takeBack(retention, attempt, _, before, fingerprint)
  if before == '' and attempt == 1 then before = noAttempt(fingerprint) end
  if attempt and before ~= '' then putBack(before, retention) end
end

-- Undoes token's mark if it is later than the attempt that began, or 0. Such a mark was
-- made by a claim that nobody acts on, as a late copy is. Reports whether there was one.
local function unmarkAfter(token, began, retention)
  local attempt, _, before = markOf(token)
  if not attempt or attempt <= tonumber(began) then return false end
  if before ~= '' then
    putBack(before, retention)
  elseif attempt == 1 then
    call('DEL', X)
  end
  return true
end
