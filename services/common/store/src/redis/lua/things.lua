-- What all calls share. These files are joined into one script, which `main.lua` ends.
--
-- A thing of some kind is a hash at `preflight:KIND:POSITION`. The sorted set `preflight:KIND` holds the positions,
-- and the hash `preflight:KIND:by:FIELD` finds one by a field that is unique.

local calls = {}

local UNIQUE = {
  entry = { 'name', 'fingerprint' },
  record = { 'id', 'request' },
  recipe = { 'name', 'subject' },
  note = { 'id' },
  event = { 'id' },
}

local function key(...)
  return 'preflight:' .. table.concat({ ... }, ':')
end

-- Lua itself would write a large number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

local function count(name)
  return digits(redis.call('HINCRBY', key('counters'), name, 1))
end

-- A full Redis refuses a script whose first write could take memory, and lets any other go on.
local function go_on_even_if_full()
  redis.call('DEL', key('nothing'))
end

local function words(text)
  local found = {}
  for word in string.gmatch(text, '[^ ]+') do
    found[#found + 1] = word
  end
  return found
end

local function find(kind, field, value)
  return redis.call('HGET', key(kind, 'by', field), value)
end

local function field(kind, position, name)
  return redis.call('HGET', key(kind, position), name)
end

local function create(kind, position, fields)
  local flat = {}
  for name, value in pairs(fields) do
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  redis.call('HSET', key(kind, position), unpack(flat))
  redis.call('ZADD', key(kind), position, position)
  for _, name in ipairs(UNIQUE[kind]) do
    if fields[name] ~= '' then
      redis.call('HSET', key(kind, 'by', name), fields[name], position)
    end
  end
end

local function destroy(kind, position)
  for _, name in ipairs(UNIQUE[kind]) do
    redis.call('HDEL', key(kind, 'by', name), field(kind, position, name))
  end
  redis.call('ZREM', key(kind), position)
  redis.call('DEL', key(kind, position))
end

-- Says whether there was one. `forget` takes it out of any other index.
local function delete(kind, name, value, forget)
  local position = find(kind, name, value)
  if not position then
    return 0
  end
  go_on_even_if_full()
  forget(position)
  destroy(kind, position)
  return 1
end

-- Its revision, its bytes, and its bulk if that is stored apart.
local function whole(kind, position)
  local revision, bytes, hash = unpack(redis.call('HMGET', key(kind, position), 'revision', 'whole', 'hash'))
  return { revision or 0, bytes, hash and redis.call('HGET', key('bulk', hash), 'bytes') or '' }
end

local function rows(kind, name, positions)
  local found = {}
  for index, position in ipairs(positions) do
    found[index] = { position, field(kind, position, name) }
  end
  return found
end

local function following(index, after, most)
  return redis.call('ZRANGEBYSCORE', index, '(' .. after, '+inf', 'LIMIT', 0, most)
end

function calls.get(kind, name, value)
  local position = find(kind, name, value)
  return position and whole(kind, position)
end

function calls.newest(kind, name, before, most)
  return rows(kind, name, redis.call('ZREVRANGEBYSCORE', key(kind), '(' .. before, '-inf', 'LIMIT', 0, most))
end

function calls.oldest(kind, after, most, most_bytes)
  local found, bytes = {}, 0
  for index, position in ipairs(following(key(kind), after, most)) do
    local _, rest, bulk = unpack(whole(kind, position))
    found[index] = { position, rest, bulk }
    bytes = bytes + #rest + #bulk
    if bytes >= tonumber(most_bytes) then
      break
    end
  end
  return found
end
