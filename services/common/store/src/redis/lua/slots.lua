-- Slots. `preflight:slots` orders their keys, and `preflight:slot-ends` those that end, by when. They are not left
-- to Redis's own expiry, which would make them the ones that a full server may evict.

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function remove_slot(name)
  redis.call('DEL', key('slot', name))
  redis.call('ZREM', key('slots'), name)
  redis.call('ZREM', key('slot-ends'), name)
end

function calls.slot(name)
  local value, revision, ends = unpack(redis.call('HMGET', key('slot', name), 'value', 'revision', 'ends'))
  return value and (ends == '' or tonumber(ends) > now()) and { name, value, revision }
end

function calls.slots(prefix, after, most)
  local found, from = {}, after
  while #found < tonumber(most) do
    -- No text has the byte 255.
    local names = redis.call('ZRANGEBYLEX', key('slots'), from, '(' .. prefix .. '\255', 'LIMIT', 0, most - #found)
    if #names == 0 then
      break
    end
    for _, name in ipairs(names) do
      found[#found + 1] = calls.slot(name) or nil
    end
    from = '(' .. names[#names]
  end
  return found
end

function calls.swap_slot(name, read, value, ends)
  for _, ended in ipairs(redis.call('ZRANGEBYSCORE', key('slot-ends'), '-inf', digits(now()), 'LIMIT', 0, 16)) do
    remove_slot(ended)
  end
  local slot = calls.slot(name)
  if (slot and slot[3] or '0') ~= read then
    return false
  end
  remove_slot(name)
  if not value then
    return 0
  end
  local revision = count('revision')
  redis.call('HSET', key('slot', name), 'value', value, 'revision', revision, 'ends', ends)
  redis.call('ZADD', key('slots'), 0, name)
  if ends ~= '' then
    redis.call('ZADD', key('slot-ends'), ends, name)
  end
  return revision
end
