-- Entries. The bitmap `preflight:mark:MARK` has a bit for each entry whose text has that mark; see `marks.rs`.
-- Every entry that has not been removed has the mark `any`.

-- How many entries one call compares with the words, so that no search holds up other calls.
local COMPARED_AT_ONCE = 1000

local function count_shape(shape, amount)
  if redis.call('HINCRBY', key('shapes'), shape, amount) == 0 then
    redis.call('HDEL', key('shapes'), shape)
  end
end

-- Writes an entry that is still at the revision read, which is 0 for none.
function calls.put_entry(read, name, fingerprint, text, marks, shape, summary, bytes)
  local position = find('entry', 'fingerprint', fingerprint)
  if (position and field('entry', position, 'revision') or '0') ~= read then
    return 'stale'
  elseif not position and find('entry', 'name', name) then
    return 'taken'
  end
  if position then
    count_shape(field('entry', position, 'shape'), -1)
  end
  position = position or count('entry')
  if field('entry', position, 'text') ~= text then
    for _, mark in ipairs(words('any ' .. marks)) do
      redis.call('SETBIT', key('mark', mark), position, 1)
    end
  end
  count_shape(shape, 1)
  create('entry', position, {
    revision = count('revision'),
    name = name,
    fingerprint = fingerprint,
    text = text,
    shape = shape,
    summary = summary,
    whole = bytes,
  })
  return 'written'
end

function calls.delete_entry(name)
  return delete('entry', 'name', name, function(position)
    count_shape(field('entry', position, 'shape'), -1)
    redis.call('SETBIT', key('mark', 'any'), position, 0)
  end)
end

function calls.shapes()
  return redis.call('HKEYS', key('shapes'))
end

-- The bitmap of the entries that have every mark.
local function candidates(marks)
  local scratch, keys = key('mark', 'scratch'), {}
  for index, mark in ipairs(marks) do
    keys[index] = key('mark', mark)
  end
  -- The scratch key is gone before the call ends, so it need not reach the disk or a replica.
  redis.set_repl(redis.REPL_NONE)
  go_on_even_if_full()
  redis.call('BITOP', 'AND', scratch, key('mark', 'any'))
  -- BITOP works a word at a time only for up to 16 keys.
  for first = 1, #keys, 15 do
    redis.call('BITOP', 'AND', scratch, scratch, unpack(keys, first, math.min(first + 14, #keys)))
  end
  local bitmap = redis.call('BITPOS', scratch, 1) >= 0 and redis.call('GET', scratch) or ''
  redis.call('DEL', scratch)
  redis.set_repl(redis.REPL_ALL)
  return bitmap
end

local function holds_all(text, wanted)
  for _, word in ipairs(wanted) do
    if not string.find(text, word, 1, true) then
      return false
    end
  end
  return true
end

-- Summaries, newest first, and the position to go on from if the search was cut short, or else 0.
function calls.search(query, marks, before, most)
  before, most = tonumber(before), tonumber(most)
  local wanted, found, compared = words(query), {}, 0
  local bitmap = candidates(words(marks))
  local backwards = string.reverse(string.sub(bitmap, 1, math.min(#bitmap, math.ceil(before / 8))))
  local at = string.find(backwards, '[^%z]')
  while at do
    for offset = 7, 0, -1 do
      local position = (#backwards - at) * 8 + offset
      if position < before and bit.band(string.byte(backwards, at), bit.rshift(128, offset)) ~= 0 then
        if holds_all(field('entry', position, 'text'), wanted) then
          found[#found + 1] = position
        end
        compared = compared + 1
        if #found == most or compared == COMPARED_AT_ONCE then
          return { rows('entry', 'summary', found), position }
        end
      end
    end
    at = string.find(backwards, '[^%z]', at + 1)
  end
  return { rows('entry', 'summary', found), 0 }
end
