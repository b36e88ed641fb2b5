-- Runs any other batch. A failure is that operation's reply.

-- Returns an operation's function, number of keys and number of arguments.
local function lookup(name)
  if name == 'acquire' then return acquire, 3, 5 end
  if name == 'release' then return release, 3, 1 end
  if name == 'renew' then return renew, 1, 2 end
  if name == 'renewShared' then return renewShared, 3, 2 end
  if name == 'leave' then return leave, 3, 4 end
  if name == 'fence' then return fence, 4, 1 end
  if name == 'claim' then return claim, 4, 6 end
  if name == 'keep' then return keep, 2, 2 end
  if name == 'unclaim' then return unclaim, 4, 4 end
  if name == 'decline' then return decline, 4, 1 end
  if name == 'store' then return store, 4, 3 end
  if name == 'forget' then return forget, 4, 1 end
  if name == 'inspect' then return inspect, 3, 0 end
end

local replies, n, k, a = {}, 0, 0, 1
while ARGV[a] do
  local run, keys, args = lookup(ARGV[a])
  K, Q, H, X, clock = KEYS[k + 1], KEYS[k + 2], KEYS[k + 3], KEYS[k + 4], nil
  local ok, reply = pcall(run, unpack(ARGV, a + 1, a + args))
  if not ok then
    reply = {err = type(reply) == 'table' and reply.err or tostring(reply)}
    -- The client drops its connection to a demoted master only if it sees this.
    if string.find(reply.err, '^READONLY') then return reply end
  end
  n, k, a = n + 1, k + keys, a + 1 + args
  replies[n] = reply
end
return replies
