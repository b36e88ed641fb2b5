-- The script runs a batch. KEYS are the operations' keys in order; ARGV is each
-- operation's name and arguments. It returns one reply for each, or just 1 if each
-- reply is 1.
--
-- It starts with the plain recipe's compare-and-delete, which is all that a batch
-- of releases needs if none of its names has a queue or a holders' set. Making the
-- functions of the other files would take longer than that.
local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall

local function plain()
  local locks, sides = {}, {}
  for i = 1, math.ceil(#ARGV / 2) do
    if ARGV[2 * i - 1] ~= 'release' then return false end
    locks[i], sides[2 * i - 1], sides[2 * i] = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i]
  end
  local values = try('MGET', unpack(locks))
  for i = 1, #locks do
    if values[i] ~= ARGV[2 * i] then return false end
  end
  return try('EXISTS', unpack(sides)) == 0 and call('DEL', unpack(locks))
end
if plain() then return 1 end
