-- Learned recipes and notes. The sorted set `preflight:word:WORD` holds the notes that have a word.

-- Of the notes that have a common word, only so many of the newest are ranked for it.
local RANKED_A_WORD = 1000

-- Writes a recipe if its subject's is still the one read, which is empty for none.
function calls.put_recipe(read, name, subject, bytes)
  local position, namesake = find('recipe', 'subject', subject), find('recipe', 'name', name)
  if (position and field('recipe', position, 'whole') or '') ~= read then
    return 'stale'
  elseif namesake and namesake ~= position then
    return 'taken'
  elseif position then
    destroy('recipe', position)
  end
  create('recipe', position or count('recipe'), { name = name, subject = subject, whole = bytes })
  return 'written'
end

function calls.delete_recipe(name)
  return delete('recipe', 'name', name, function() end)
end

function calls.add_note(id, text, bytes)
  if find('note', 'id', id) then
    return 'stale'
  end
  local position = count('note')
  create('note', position, { id = id, text = text, whole = bytes })
  for _, word in ipairs(words(text)) do
    redis.call('ZADD', key('word', word), position, position)
  end
  return 'written'
end

function calls.delete_note(id)
  return delete('note', 'id', id, function(position)
    for _, word in ipairs(words(field('note', position, 'text'))) do
      redis.call('ZREM', key('word', word), position)
    end
  end)
end

function calls.search_notes(query, most)
  local all, scores, found = redis.call('ZCARD', key('note')), {}, {}
  for _, word in ipairs(words(query)) do
    local rarity = math.log(1 + all / math.max(1, redis.call('ZCARD', key('word', word))))
    for _, position in ipairs(redis.call('ZREVRANGE', key('word', word), 0, RANKED_A_WORD - 1)) do
      if not scores[position] then
        found[#found + 1] = position
      end
      scores[position] = (scores[position] or 0) + rarity
    end
  end
  table.sort(found, function(one, other)
    if scores[one] ~= scores[other] then
      return scores[one] > scores[other]
    end
    return tonumber(one) > tonumber(other)
  end)
  return rows('note', 'whole', { unpack(found, 1, math.min(#found, most)) })
end
