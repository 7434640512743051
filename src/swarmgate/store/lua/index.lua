-- Writes one entry of an index, and drops the entries of the lowest rank if there are too many.
-- KEYS: the hash of values, and the sorted set of ranks.
local values, ranks = KEYS[1], KEYS[2]
local name, value, rank, entries_max, ttl_ms = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]

redis.call('HSET', values, name, value)
redis.call('ZADD', ranks, rank, name)
while redis.call('ZCARD', ranks) > entries_max do
  redis.call('HDEL', values, redis.call('ZPOPMIN', ranks)[1])
end
redis.call('PEXPIRE', values, ttl_ms)
redis.call('PEXPIRE', ranks, ttl_ms)
return 1
