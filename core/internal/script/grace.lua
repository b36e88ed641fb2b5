-- The failover grace. A master that has restarted or been promoted has a new replication
-- id, and may lack keys whose holders still work. So a Locker that has a grace sends the
-- ids that it trusts, and a master with any other id grants it nothing.
--
-- TRUSTED is those ids, each with a space after it, or false for a Locker without a grace.

local idOrFailure
-- Returns the start of this master's id, or false and why it cannot be had.
local function masterID()
  if not idOrFailure then
    local info = try('INFO', 'replication')
    local id = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
    idOrFailure = {id and string.sub(id, 1, 16) or false, type(info) == 'table' and info.err or 'it has none'}
  end
  return idOrFailure[1], idOrFailure[2]
end

-- Whether this master may grant.
local function trusted()
  if not TRUSTED then return true end
  local id = masterID()
  return id and string.find(TRUSTED, id .. ' ', 1, true)
end

-- sight: KEYS the marker; ARGV an id, how long the sender has known of it.
-- Returns 1 more than how long any Locker has, in ms. The marker is a sorted set of ids,
-- scored by when each was first seen. To lose an entry only makes a grace longer.
local function sight(id, age)
  local first = now() - tonumber(age)
  local earlier = score(K, id)
  if earlier > 0 and earlier <= first then return now() - earlier + 1 end
  call('ZADD', K, string.format('%d', first), id)
  call('ZREMRANGEBYRANK', K, 0, -MAXIDS - 1)
  return tonumber(age) + 1
end

