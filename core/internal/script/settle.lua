-- What can be done to a Once record from outside its attempt. Nothing changes a record
-- that is not done while anybody holds the claim: that one runs, or waits to.

-- In a pause every claim counts as held. Redis may have lost it, or the attempt's result.
local function claimed()
  return claimsShut or call('EXISTS', K) == 1
end

-- Whether a uuid's time precedes another's. The digit between is its version.
local function earlier(id, other)
  return string.sub(id, 1, 14) .. string.sub(id, 16) < string.sub(other, 1, 14) .. string.sub(other, 16)
end

-- A tombstone keeps a Locker that remembers a forgotten record from putting it back. It lists the
-- latest so many uuids, and knows an attempt by the random end of its own, which the record keeps
-- when it is resolved. A clock can make a later attempt look earlier. So an earlier one is buried
-- only if it lets its key run anyway, or if it precedes a whole list.
local MAXBURIED = 16

local function isBuried(id, letsRun)
  local later = 0
  for buried in string.gmatch(call('GET', T) or '', '%S+') do
    if string.sub(buried, -12) == string.sub(id, -12) then return true end
    if id ~= NOBODY and earlier(id, buried) then later = later + 1 end
  end
  return later >= (letsRun and 1 or MAXBURIED)
end

local function bury(id, life)
  local ids = {id}
  for other in string.gmatch(call('GET', T) or '', '%S+') do
    if other ~= id then ids[#ids + 1] = other end
  end
  table.sort(ids, function(a, b) return earlier(b, a) end)
  local buried = table.concat(ids, ' ', 1, math.min(#ids, MAXBURIED)) .. ' '
  life = whole(math.max(tonumber(life), call('PTTL', T)))
  overdraw()
  call('SET', T, buried, 'PX', life)
end

-- peek: KEYS K Q H X.
-- Returns 0 if there is no record. Otherwise strings: its start, whether the claim is held, the
-- claim's token if it has one, and the record's life.
function operations.peek()
  local record = load()
  if not record then return 0 end
  return {string.sub(record, 1, 256), claimed() and '1' or '0', call('GET', K) or '', whole(lifeLeft)}
end

-- Whether the record is one that resolve has written with this uuid, and new is another's.
local function corrects(id, new)
  local _, state, _, _, oldID = load()
  return state == 'done' and oldID == id and string.sub(id, 15, 15) == '8' and select(4, fieldsOf(new)) ~= id
end

-- resolve: KEYS K Q H X; ARGV the uuid and the attempt of a mark or of a resolved record, a record.
-- Puts the record in that one's place. Returns its life if the record is there now, else 0.
-- A repeat writes too, because WAIT covers only a connection's own writes.
function operations.resolve(id, attempt, new)
  local unknown = markOf(id) == tonumber(attempt) and not claimed()
  if not unknown and not corrects(id, new) and try('GET', X) ~= new then return 0 end
  write(new, 'KEEPTTL')
  return math.max(1, call('PTTL', X))
end

-- forget: KEYS K Q H X T; ARGV digest, and the uuid and the life that came with it, or ''.
-- Deletes the record only if it has this digest, so that a late copy cannot delete a newer
-- one. Returns 1 if there is no record now, -1 while the claim is held, and otherwise strings:
-- the record's digest, its uuid if it is an attempt's or else '', and its life.
function operations.forget(digest, buriedID, life)
  local record, state, _, _, id = load()
  if (state == 'running' or state == 'failed') and claimed() then return -1 end
  local found = record and redis.sha1hex(size > LARGE and call('GET', X) or record)
  if found and found ~= digest then
    return {found, id ~= NOBODY and id or '', whole(lifeLeft)}
  end
  if buriedID ~= '' then bury(buriedID, life) end
  call('DEL', X)
  return 1
end
