-- The nodes' roll and their messages. KEYS: the roll, the stream, and the messages that are kept.
local NODE_TTL, STREAM_LENGTH, IDLE_SECONDS = 6, 10000, 3600

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local action, node = ARGV[1], ARGV[2]

if action == 'beat' then
  redis.call('ZADD', KEYS[1], now, node)
  redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - NODE_TTL)
  redis.call('EXPIRE', KEYS[1], IDLE_SECONDS)
  return { redis.call('ZCARD', KEYS[1]), time[1], time[2] }
elseif action == 'leave' then
  return redis.call('ZREM', KEYS[1], node)
elseif action == 'publish' or action == 'restore' then
  local subject, value, keep = ARGV[3], ARGV[4], tonumber(ARGV[5])
  if action == 'restore' and redis.call('HEXISTS', KEYS[3], subject) == 1 then return 0 end
  if keep > 0 then
    redis.call('HSET', KEYS[3], subject, cmsgpack.pack({ now + keep, value }))
    if redis.call('TTL', KEYS[3]) < keep then redis.call('EXPIRE', KEYS[3], math.ceil(keep) + 1) end
  end
  redis.call('XADD', KEYS[2], 'MAXLEN', '~', STREAM_LENGTH, '*', 'node', node, 'subject', subject, 'value', value, 'keep', keep)
  return redis.call('EXPIRE', KEYS[2], IDLE_SECONDS)
end

-- 'catch-up': where the stream ends, then each kept message's subject, value and seconds left.
local last = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
local reply, kept = { last and last[1] or '0' }, redis.call('HGETALL', KEYS[3])
for index = 1, #kept, 2 do
  local expires_at, value = unpack(cmsgpack.unpack(kept[index + 1]))
  if expires_at > now then
    reply[#reply + 1] = { kept[index], value, tostring(expires_at - now) }
  else
    redis.call('HDEL', KEYS[3], kept[index])
  end
end
return reply
