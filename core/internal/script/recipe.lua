-- The script runs a batch. KEYS are the operations' keys in order; ARGV is each
-- operation's name and arguments, after one more word in a pause: see state.lua. It returns
-- one reply for each, or just 1 if each reply is 1.
--
-- It starts with the plain recipe's compare-and-delete. That is all that a batch
-- of releases, or of stores, needs if each still holds its lock and no name has a
-- queue or a holders' set. Making the functions of the other files would take
-- longer. Any other batch is left to them, and they may safely repeat a write.
local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall

-- On Cluster each release is a batch of its own, for which even a table costs too much.
local lone = #ARGV == 2
if lone and ARGV[1] == 'release' and try('GET', KEYS[1]) == ARGV[2]
  and try('EXISTS', KEYS[2], KEYS[3]) == 0 and try('DEL', KEYS[1]) == 1 then
  return 1
end

-- Returns the batch's lock keys if every operation is such a one, of this name.
local function uncontended(name, keys, args)
  local locks, sides = {}, {}
  for a = 1, #ARGV, args do
    if ARGV[a] ~= name then return false end
    local i = #locks + 1
    local k = (i - 1) * keys
    locks[i], sides[2 * i - 1], sides[2 * i] = KEYS[k + 1], KEYS[k + 2], KEYS[k + 3]
  end
  local values = try('MGET', unpack(locks))
  for i = 1, #locks do
    if values[i] ~= ARGV[(i - 1) * args + 2] then return false end
  end
  return try('EXISTS', unpack(sides)) == 0 and locks
end

local done = not lone and ARGV[1] == 'release' and uncontended('release', 3, 2)
local claims = ARGV[1] == 'store' and uncontended('store', 4, 4)
if claims then
  local records = {}
  for i = 1, #claims do records[i] = KEYS[4 * i] end
  local marks = try('MGET', unpack(records))
  for i = 1, #claims do
    -- The record must be the mark of this claim's first attempt: see record.lua.
    local mark, me = marks[i] or '', string.sub(ARGV[4 * i - 2], 1, 36)
    done = string.sub(mark, 1, 12) == '1 running 1 ' and string.sub(mark, -37, -2) == me
      and not try('SET', records[i], ARGV[4 * i - 1], 'PX', ARGV[4 * i]).err and claims
    if not done then break end
  end
end
if done and type(try('DEL', unpack(done))) == 'number' then return 1 end
