-- Putting back what a Locker remembers, after Redis may have lost it. Lockers do so in any
-- order, and each knows only a part of a key's history.

-- Fails unless there is room for so many bytes. A server that evicts would make room, which is
-- one more loss. SPARE is set by script.go.
local room
local function reserve(bytes)
  if not room then
    local info = try('INFO', 'memory')
    local most = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
    room = most > 0 and most - string.match(info, '\nused_memory:(%d+)') - SPARE or math.huge
  end
  room = room - bytes * 1.25 - 512
  if room < 0 then error('OOM there is no room to put a record back', 0) end
end

-- Whether a remembered record beats the one that is there. Where that cannot be told, the one
-- wins that keeps the key from running. A mark that is there may be that of a claim which was
-- granted in error, and is about to be taken back.
local function beats(state, attempt, id, oldState, oldAttempt, oldID)
  if oldState == 'done' then return state == 'done' and earlier(oldID, id) end
  if state == 'done' or oldID == NOBODY then return true end
  if id == oldID then return state == 'failed' and oldState == 'running' end
  -- Numbers begin anew after a Forget, and uuids come from many clocks, so it takes both to show an order.
  local ahead = tonumber(attempt) - tonumber(oldAttempt)
  if state == 'failed' then return ahead > 0 and (oldState == 'failed' or earlier(oldID, id)) end
  return not (ahead < 0 and earlier(id, oldID))
end

-- putBack: KEYS K Q H X T; ARGV a record, its life, whether it is a mark made with rerun.
-- Returns 1 if it has written the record, and 0 if that is there, beaten or forgotten.
function operations.putBack(new, life, rerun)
  local state, attempt, _, id = fieldsOf(new)
  local old, oldState, oldAttempt, _, oldID = load()
  if isBuried(id, state == 'failed' or rerun ~= '') then return 0 end
  if old and not (oldState and beats(state, attempt, id, oldState, oldAttempt, oldID)) then return 0 end
  -- The new mark may yet be taken back, which must leave the old one. But one that follows an unknown
  -- outcome, and so has no body, stands for that, and gives way only to that very attempt.
  if state == 'running' and oldState == 'running' then
    if attempt == '1' or headOf(new) ~= new or attempt - oldAttempt == 1 then new = headOf(new) .. headOf(old) end
    life = markExpiry(life, oldState)
  end
  reserve(#new)
  call('SET', X, new, 'PX', life)
  return 1
end

-- forgetAgain: KEYS K Q H X T; ARGV the uuid of a record that was forgotten, its life.
-- Puts its tombstone back. Returns 1 if the record had come back too, and is gone now, else 0.
function operations.forgetAgain(id, life)
  reserve(0)
  bury(id, life)
  local record, state, attempt, fingerprint, oldID = load()
  if state and isBuried(oldID, state == 'failed') then return call('DEL', X) end
  -- It may lie under a later attempt's mark, which then follows no attempt.
  local beforeID = state == 'running' and string.match(record, '\n%+*1 running %d+ %x+ ([%x-]+)\n')
  if not beforeID or not isBuried(beforeID, false) then return 0 end
  write(headOf(record) .. (attempt == '1' and '' or noAttempt(fingerprint)), 'KEEPTTL')
  return 1
end
