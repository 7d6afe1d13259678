-- Checked in every call, since a newer replica may take the data over while this one runs.
local format = redis.call('GET', key('format'))
if not format then
  redis.call('SET', key('format'), ARGV[1])
elseif format ~= ARGV[1] then
  return redis.error_reply('FORMAT ' .. format)
end
return calls[ARGV[2]](unpack(ARGV, 3))
