-- What can be done to a Once record from outside its attempt. Nothing changes a record
-- that is not done while anybody holds the claim: that one runs, or waits to.

-- peek: KEYS K Q H X.
-- Returns the start of the record and whether the claim is held, or 0 if there is none.
local function peek()
  local record = load()
  if not record then return 0 end
  return {string.sub(record, 1, 256), tostring(call('EXISTS', K))}
end

-- resolve: KEYS K Q H X; ARGV the uuid and the attempt of a mark, a record.
-- Puts the record in the mark's place. Returns 1 if the record is there now, else 0.
-- A repeat writes too, because WAIT covers only a connection's own writes.
local function resolve(id, attempt, new)
  local unknown = markOf(id) == tonumber(attempt) and call('EXISTS', K) == 0
  if not unknown and try('GET', X) ~= new then return 0 end
  write(new, 'KEEPTTL')
  return 1
end

-- forget: KEYS K Q H X; ARGV digest.
-- Deletes the record only if it has this digest, so that a late copy cannot
-- delete a newer one. Returns 1 if it did, 0 if there is no record, -1 while the
-- claim is held, and otherwise the record's digest.
local function forget(digest)
  local record, state = load()
  if not record then return 0 end
  if (state == 'running' or state == 'failed') and call('EXISTS', K) == 1 then return -1 end
  local found = redis.sha1hex(#record > LARGE and read() or record)
  if found ~= digest then return found end
  return call('DEL', X)
end
