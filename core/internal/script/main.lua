-- Runs any other batch. A failure is that operation's reply. An operation that leaves
-- a hand-off unfinished has the reply {1, its own}, and its sender is to send serve.

-- Returns an operation's function, number of keys and number of arguments.
local function lookup(name)
  if name == 'acquire' then return acquire, 3, 5 end
  if name == 'release' then return release, 3, 1 end
  if name == 'renew' then return renew, 1, 2 end
  if name == 'renewShared' then return renewShared, 3, 2 end
  if name == 'leave' then return leave, 3, 4 end
  if name == 'fence' then return fence, 4, 1 end
  if name == 'claim' then return claim, 4, 6 end
  if name == 'read' then return read, 4, 0 end
  if name == 'serve' then return carryOn, 3, 0 end
  if name == 'keep' then return keep, 2, 2 end
  if name == 'unclaim' then return unclaim, 4, 5 end
  if name == 'decline' then return decline, 4, 1 end
  if name == 'store' then return store, 4, 3 end
  if name == 'restore' then return restore, 4, 3 end
  if name == 'suspend' then return suspend, 4, 4 end
  if name == 'resume' then return resume, 4, 5 end
  if name == 'disclaim' then return disclaim, 4, 2 end
  if name == 'extend' then return extend, 3, 2 end
  if name == 'peek' then return peek, 4, 0 end
  if name == 'resolve' then return resolve, 4, 3 end
  if name == 'forget' then return forget, 5, 3 end
  if name == 'putBack' then return putRecordBack, 5, 3 end
  if name == 'forgetAgain' then return forgetAgain, 5, 2 end
  if name == 'nothing' then return function() return 1 end, 1, 0 end -- for its escort's sake
  if name == 'inspect' then return inspect, 3, 0 end
end

-- The write goes to H where there is one, since on a string it counts as an error in the
-- server's statistics.
local function onMaster(key, run, ...)
  local reply = run(...)
  if reply == 0 then requireMaster(key) end
  return reply
end

-- An acquire or a claim that is alone finds out for itself whether Redis is full. One that
-- shares its call may be too late for that: see memory.lua.
local function askBeforeAnyWrite(a)
  local k = 0
  while ARGV[a] do
    if ARGV[a] == 'acquire' or ARGV[a] == 'claim' then return isFull(KEYS[k + 3]) end
    local _, keys, args = lookup(ARGV[a])
    k, a = k + keys, a + 1 + args
  end
end

local replies, n, k, a = {}, 0, 0, prefaced and 2 or 1
while ARGV[a] do
  local run, keys, args = lookup(ARGV[a])
  if n == 0 and ARGV[a + args + 1] then askBeforeAnyWrite(a) end
  K, Q, H, X, T, clock = KEYS[k + 1], KEYS[k + 2], KEYS[k + 3], KEYS[k + 4], KEYS[k + 5], nil
  unfinished = false
  local ok, reply = pcall(onMaster, keys > 2 and H or K, run, unpack(ARGV, a + 1, a + args))
  if not ok then
    local text = type(reply) == 'table' and reply.err or tostring(reply)
    -- Redis 6.2 puts the script's line before the code that says what an error means.
    reply = {err = string.match(text, '^@user_script: %d+: %-(.*)') or text}
    -- The client drops its connection to a demoted master only if it sees this.
    if string.find(reply.err, '^READONLY') then return reply end
  elseif unfinished then
    reply = {1, reply}
  end
  n, k, a = n + 1, k + keys, a + 1 + args
  replies[n] = reply
end
return replies
