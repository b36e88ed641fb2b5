-- Runs any other batch. A failure is that operation's reply. An operation that leaves
-- a hand-off unfinished has the reply {1, its own}, and its sender is to send serve.
--
-- Redis makes the script's functions anew for each call, and to make all takes as long as twenty
-- commands. So each of the files that follow adds its operations, and script.go has proceed called
-- after it. The usual operations come first.
local operations = {}

-- Returns the number of keys and of arguments of the operation at ARGV[a].
local function measure(a)
  local name = ARGV[a]
  if name == 'claim' then return 4, 6 end
  if name == 'acquire' then return 3, 5 end
  if name == 'release' then return 3, 1 end
  if name == 'renew' then return 1, 2 end
  if name == 'acquireRun' then return 3 * ARGV[a + 1], 6 end
  if name == 'renewShared' or name == 'extend' then return 3, 2 end
  if name == 'leave' then return 3, 4 end
  if name == 'fence' or name == 'decline' then return 4, 1 end
  if name == 'read' or name == 'peek' then return 4, 0 end
  if name == 'serve' or name == 'inspect' then return 3, 0 end
  if name == 'keep' then return 2, 2 end
  if name == 'unclaim' or name == 'resume' then return 4, 5 end
  if name == 'store' or name == 'restore' or name == 'resolve' then return 4, 3 end
  if name == 'suspend' or name == 'tick' then return 4, 4 end
  if name == 'disclaim' then return 4, 2 end
  if name == 'forget' or name == 'putBack' then return 5, 3 end
  if name == 'forgetAgain' then return 5, 2 end
  if name == 'nothing' then return 1, 0 end
end

-- nothing: KEYS one that routes it. It is sent for its escort's sake.
function operations.nothing() return 1 end

-- The write goes to H where there is one, since on a string it counts as an error in the
-- server's statistics.
local function onMaster(key, run, ...)
  local reply = run(...)
  if reply == 0 then requireMaster(key) end
  return reply
end

local replies, n, at = {}, 0, prefaced and 2 or 1

-- An acquire or a claim that is alone finds out for itself whether Redis is full. One that
-- shares its call may be too late for that: see memory.lua.
do
  local k, a = 0, at
  while ARGV[a] do
    local keys, args = measure(a)
    if ARGV[a] == 'acquire' or ARGV[a] == 'claim' or ARGV[a] == 'acquireRun' then
      if a > at or ARGV[a + args + 1] then isFull(KEYS[k + 3]) end
      break
    end
    k, a = k + keys, a + 1 + args
  end
end

-- Runs the batch up to an operation that is not made yet. Returns the script's reply once there is one.
local function proceed()
  while operations[ARGV[at] or ''] do
    local keys, args = measure(at)
    K, Q, H, X, T = KEYS[passed + 1], KEYS[passed + 2], KEYS[passed + 3], KEYS[passed + 4], KEYS[passed + 5]
    unfinished, unawaited = false, false
    local ok, reply = pcall(onMaster, keys > 2 and H or K, operations[ARGV[at]], unpack(ARGV, at + 1, at + args))
    if not ok then
      local text = type(reply) == 'table' and reply.err or tostring(reply)
      -- Redis 6.2 puts the script's line before the code that says what an error means.
      reply = {err = string.match(text, '^@user_script: %d+: %-(.*)') or text}
      -- The client drops its connection to a demoted master only if it sees this.
      if string.find(reply.err, '^READONLY') then return reply end
    elseif unfinished then
      reply = {1, reply}
    end
    n, passed, at = n + 1, passed + keys, at + 1 + args
    replies[n] = reply
  end
  return not ARGV[at] and replies
end
