local marker = redis.pcall('GET', KEYS[#KEYS])
if type(marker) ~= 'string' then marker = '' end
if ARGV[2] ~= '' and marker == ARGV[1] then
  redis.call('PEXPIRE', KEYS[#KEYS], 86400000)
  redis.call('SET', KEYS[#KEYS], ARGV[2])
  marker = ARGV[2]
end
local time, info = redis.pcall('TIME'), ''
for i = 3, #ARGV do
  local text = redis.pcall('INFO', ARGV[i])
  if type(text) ~= 'string' then return {marker, time[1] or '', time[2] or '', '', text.err} end
  info = info .. text
end
return {marker, time[1] or '', time[2] or '', info, ''}
