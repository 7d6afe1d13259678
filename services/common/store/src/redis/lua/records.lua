-- Derivations and their events; see `record.rs`. The sorted set `preflight:standing:N` orders the records of one
-- standing by when their leases end, or by when they ended.

-- What follows a record's being replaced or dropped.
local function release(position)
  local standing, hash = unpack(redis.call('HMGET', key('record', position), 'standing', 'hash'))
  redis.call('ZREM', key('standing', standing), position)
  if redis.call('HINCRBY', key('bulk', hash), 'uses', -1) == 0 then
    redis.call('DEL', key('bulk', hash))
  end
end

local function drop(position)
  local log = key('events', field('record', position, 'id'))
  for _, event in ipairs(redis.call('ZRANGE', log, 0, -1)) do
    destroy('event', event)
  end
  redis.call('DEL', log)
  release(position)
  destroy('record', position)
end

local function free_position(position)
  while redis.call('ZSCORE', key('record'), position) do
    local nearby = redis.call('ZREVRANGEBYSCORE', key('record'), digits(position + 999), '-inf', 'LIMIT', 0, 1)
    position = digits(nearby[1] + 1)
  end
  return position
end

-- Writes a record that is still at the revision read, which is empty for none. A bulk that is likely to be here
-- already is left out of the first try.
function calls.put_record(read, id, request, created, standing, until_, summary, rest, hash, bulk,
                          kept, drops_until, most)
  local position = find('record', 'id', id)
  if read == '' then
    if position or find('record', 'request', request) then
      return 'stale'
    end
  elseif not position or field('record', position, 'revision') ~= read then
    return 'stale'
  end
  local index = key('standing', standing)
  if drops_until ~= '' and redis.call('ZCOUNT', index, '-inf', drops_until) > tonumber(kept) then
    -- The limit was lowered, which is how a full server is emptied.
    go_on_even_if_full()
  end
  if redis.call('EXISTS', key('bulk', hash)) == 0 then
    if bulk == '' then
      return 'incomplete'
    end
    redis.call('HSET', key('bulk', hash), 'bytes', bulk)
  end
  redis.call('HINCRBY', key('bulk', hash), 'uses', 1)

  if position then
    release(position)
  else
    position = free_position(created)
    create('record', position, { id = id, request = request })
  end
  local revision = read == '' and 0 or read + 1
  redis.call('HSET', key('record', position),
    'revision', revision, 'standing', standing, 'hash', hash, 'summary', summary, 'whole', rest)
  redis.call('ZADD', index, until_, position)

  local excess = drops_until ~= '' and math.min(redis.call('ZCARD', index) - kept, most) or 0
  if excess > 0 then
    for _, earliest in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', drops_until, 'LIMIT', 0, excess)) do
      drop(earliest)
    end
  end
  return 'written'
end

-- Takes the arguments of `put_record` so many times over.
function calls.put_records(records, ...)
  local arguments, answers = { ... }, {}
  local each = #arguments / records
  for index = 1, tonumber(records) do
    answers[index] = calls.put_record(unpack(arguments, (index - 1) * each + 1, index * each))
  end
  return answers
end

function calls.lapsed(standing, by, most)
  local found = redis.call('ZRANGEBYSCORE', key('standing', standing), '-inf', by, 'LIMIT', 0, most)
  for index, position in ipairs(found) do
    found[index] = whole('record', position)
  end
  return found
end

function calls.append_event(derivation, own_id, bytes)
  local id = #derivation .. ':' .. derivation .. own_id
  if find('event', 'id', id) then
    return 'stale'
  end
  local position = count('event')
  create('event', position, { id = id, whole = bytes })
  redis.call('ZADD', key('events', derivation), position, position)
  return 'written'
end

function calls.events(derivation, after, most)
  return rows('event', 'whole', following(key('events', derivation), after, most))
end
