-- The state of one name, and the rules that every operation shares.
--
-- K  the lock: a string. An exclusive holder's token, or, while there are shared
--    or limited holders, their mode. An exclusive hold's mode is ''. It is RESERVED
--    while nobody holds it and a hand-off is unfinished.
-- Q  the queue: a sorted set. A waiter's score is its ticket. A Locker's sign of
--    life is its channel, scored minus the time at which it lapses.
-- H  the holders: a sorted set. A shared or limited holder's score is the end of
--    its lease. A minimum hold is SEP..token, scored minus the time it ends.
-- X  the fence, the last tick or the Once record, for the operations that have one.
-- T  the record's tombstone: a string. It names the attempts whose records were forgotten.
--
-- Times are milliseconds on Redis's clock. K outlives every lease in H. Those leases
-- count only while K holds a mode; a minimum hold counts for an exclusive holder too.
local K, Q, H, X, T
local passed = 0 -- how many of KEYS belong to the operations before this one
local unfinished -- the operation has left a hand-off to be carried on: see queue.lua
local unawaited  -- it has seen already that the name has no queue
local SEP, RESERVED = '\31', 'redlatch hand-off'

-- The sender has found that this master may have lost data, so it is to grant no lock, or no claim.
-- Just after that, a name can be free and have waiters.
local locksShut = ARGV[1] == 'paused'
local claimsShut = locksShut or ARGV[1] == 'restoring'
local prefaced = claimsShut or ARGV[1] == 'reopened'

-- One call has one time, as it does anyway on later servers.
local clock
local function micros()
  if not clock then
    local time = try('TIME')
    if time.err then error('TIME: ' .. time.err, 0) end
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end

local function now()
  return math.floor(micros() / 1000)
end

-- Redis would spell a number as a float, which takes longer than most commands.
local function whole(number)
  return string.format('%d', number)
end

local function score(key, member)
  return tonumber(call('ZSCORE', key, member) or 0)
end

-- Saying no takes no write, so a demoted master could say it of what it has never seen.
-- This write, which changes nothing, has it fail instead.
local function requireMaster(key)
  local written = try('ZREM', key, '')
  if type(written) == 'table' and string.find(written.err, 'READONLY') then error(written.err, 0) end
end

-- value is what K holds, or false, here and below.
local function isMode(value)
  return value and string.sub(value, 1, 9) == 'redlatch:'
end

local function holds(value, token)
  if isMode(value) then return score(H, token) >= now() end
  return value == token
end

-- Whether there is room for one more holder of this mode.
local function admits(value, mode)
  if not value then return true end
  if mode == '' or value ~= mode then return false end
  local limit = string.match(mode, '%d+$')
  return not limit or call('ZCOUNT', H, whole(now()), '+inf') < tonumber(limit)
end

-- Makes K and H last as long as the longest lease, or deletes them if all have ended.
local function cover(mode)
  local left = tonumber(call('ZRANGE', H, '-1', '-1', 'WITHSCORES')[2] or 0) - now() + 1
  if left <= 0 then
    call('DEL', K, H)
    return false
  end
  left = whole(left)
  call('SET', K, mode, 'PX', left)
  call('PEXPIRE', H, left)
  return mode
end

-- Makes token a holder for at least lease, and returns K's new value.
local function grant(value, token, mode, lease)
  if mode == '' then
    if value then lease = math.max(lease, call('PTTL', K)) end
    call('SET', K, token, 'PX', whole(lease))
    return token
  end
  if value then -- Ended leases have scores from 0 to now, and ended minimum holds from -now to 0.
    call('ZREMRANGEBYSCORE', H, '(' .. whole(-now()), '(' .. whole(now()))
    call('ZADD', H, 'GT', whole(now() + lease), token)
    return cover(mode)
  end
  local left = whole(lease + 1)
  call('SET', K, mode, 'PX', left)
  call('DEL', H) -- holders whose K was deleted under them must not come back
  call('ZADD', H, whole(now() + lease), token)
  call('PEXPIRE', H, left)
  return mode
end
