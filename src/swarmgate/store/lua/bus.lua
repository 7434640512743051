-- The store's side of bus.py: which nodes are alive, and the messages between them.
-- ARGV holds an action, the id of the node that asks, and then the action's own arguments.
local NODE_TTL_SECONDS = 6 -- a node that sends no heartbeat for this long is no longer counted
local STREAM_LENGTH = 10000
local IDLE_SECONDS = 3600 -- keys expire, so that nothing is left behind when every node has gone

local nodes_key = KEYS[1] -- a sorted set of nodes, by the time of their last heartbeat
local stream_key = KEYS[2] -- the latest messages, in order
local kept_key = KEYS[3] -- a hash from a subject to its kept message: when that expires, and its value
local action = ARGV[1]
local node = ARGV[2]
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

-- Whether the store lacks a message that it once confirmed as the stream's entry `id`, and has no later one on its
-- subject. A promoted replica may have missed the last writes, and so still hold an earlier one.
local function is_lost(subject, value, id)
  local kept = redis.call('HGET', kept_key, subject)
  if not kept then return true end
  local unpacked, message = pcall(cmsgpack.unpack, kept)
  if unpacked and type(message) == 'table' and message[2] == value then return false end
  local stream_reaches_back = redis.call('XREVRANGE', stream_key, id, '-', 'COUNT', 1)[1]
  if not stream_reaches_back then return false end
  for _, entry in ipairs(redis.call('XRANGE', stream_key, id, '+')) do
    local _, _, _, entry_subject = unpack(entry[2])
    if entry_subject == subject then return false end
  end
  return true
end

if action == 'beat' then
  redis.call('ZADD', nodes_key, now, node)
  local fallen_silent = redis.call('ZREMRANGEBYSCORE', nodes_key, 0, now - NODE_TTL_SECONDS)
  redis.call('EXPIRE', nodes_key, IDLE_SECONDS)
  return { redis.call('ZCARD', nodes_key), time[1], time[2], fallen_silent }
elseif action == 'leave' then
  return redis.call('ZREM', nodes_key, node)
elseif action == 'publish' or action == 'restore' then
  local subject = ARGV[3]
  local value = ARGV[4]
  local keep_seconds = tonumber(ARGV[5])
  -- 'restore' replaces a message that the store has lost. It must not overwrite a later one.
  if action == 'restore' and not is_lost(subject, value, ARGV[6]) then return 0 end
  if keep_seconds > 0 then
    redis.call('HSET', kept_key, subject, cmsgpack.pack({ now + keep_seconds, value }))
    if redis.call('TTL', kept_key) < keep_seconds then redis.call('EXPIRE', kept_key, math.ceil(keep_seconds) + 1) end
  end
  local id = redis.call('XADD', stream_key, 'MAXLEN', '~', STREAM_LENGTH, '*',
    'node', node, 'subject', subject, 'value', value, 'keep', keep_seconds)
  redis.call('EXPIRE', stream_key, IDLE_SECONDS)
  return id
end

-- The one action that is left is 'catch-up'. It returns the id of the stream's last entry, and then each kept
-- message as its subject, its value and its seconds left. It deletes the messages that have expired.
local last_entry = redis.call('XREVRANGE', stream_key, '+', '-', 'COUNT', 1)[1]
local reply = { last_entry and last_entry[1] or '0' }
local kept = redis.call('HGETALL', kept_key)
for index = 1, #kept, 2 do
  local subject = kept[index]
  local unpacked, message = pcall(cmsgpack.unpack, kept[index + 1])
  if not (unpacked and type(message) == 'table' and type(message[1]) == 'number' and type(message[2]) == 'string') then
    -- An error here would fail every node's attempt to connect. The subject goes back alone, for the node to log.
    redis.call('HDEL', kept_key, subject)
    reply[#reply + 1] = { subject }
  else
    local expires_at, value = unpack(message)
    if expires_at > now then
      reply[#reply + 1] = { subject, value, tostring(expires_at - now) }
    else
      redis.call('HDEL', kept_key, subject)
    end
  end
end
return reply
