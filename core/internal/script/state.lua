-- The state of one name, and the rules that every operation shares.
--
-- K  the lock: a string. An exclusive holder's token, or, while there are shared
--    or limited holders, their mode. An exclusive hold's mode is ''. It is RESERVED
--    while nobody holds it and a hand-off is unfinished.
-- Q  the queue: a sorted set. A waiter's score is its ticket. A Locker's sign of
--    life is its channel, scored minus the time at which it lapses.
-- H  the holders: a sorted set. A shared or limited holder's score is the end of
--    its lease. A minimum hold is SEP..token, scored minus the time it ends.
-- X  the fence or the Once record, for the operations that have one.
-- T  the record's tombstone: a string. It names the attempts whose records were forgotten.
--
-- Times are milliseconds on Redis's clock. K outlives every lease in H. Those leases
-- count only while K holds a mode; a minimum hold counts for an exclusive holder too.
local K, Q, H, X, T
local SEP, RESERVED = '\31', 'redlatch hand-off'

-- The sender has found that this master may have lost data, so it is to grant no lock, or no claim.
-- Just after that, a name can be free and have waiters.
local locksShut = ARGV[1] == 'paused'
local claimsShut = locksShut or ARGV[1] == 'restoring'
local prefaced = claimsShut or ARGV[1] == 'reopened'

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
  return not limit or call('ZCOUNT', H, now(), '+inf') < tonumber(limit)
end

-- Forgets what has run out in H and makes K last as long as the longest lease.
-- Ended leases have scores from 0 to now, and ended minimum holds from -now to 0.
local function cover(mode)
  call('ZREMRANGEBYSCORE', H, string.format('(-%d', now()), string.format('(%d', now()))
  local left = tonumber(call('ZRANGE', H, -1, -1, 'WITHSCORES')[2] or 0) - now() + 1
  if left <= 0 then
    call('DEL', K, H)
    return false
  end
  call('SET', K, mode, 'PX', left)
  call('PEXPIRE', H, left)
  return mode
end

-- Makes token a holder for at least lease, and returns K's new value.
local function grant(value, token, mode, lease)
  if mode == '' then
    if value then lease = math.max(lease, call('PTTL', K)) end
    call('SET', K, token, 'PX', lease)
    return token
  end
  if not value then
    call('SET', K, mode, 'PX', lease)
    call('DEL', H) -- holders whose K was deleted under them must not come back
  end
  call('ZADD', H, math.max(now() + lease, score(H, token)), token)
  return cover(mode)
end
