-- One gate's exchange: the twin of core/levels.py, which explains it. One suite of tests runs against both.
-- KEYS[1]: the gate. ARGV: the ask as MessagePack, and this node's notice, which is passed on unread.
local NODE_TTL, WAITER_TTL, TURN, EPSILON, NOBODY_WAITS, GATE_TTL_MS = 6, 0.5, 0.25, 1e-6, 99, 3600000

local node, limits, pause, wants, rank = unpack(cmsgpack.unpack(ARGV[1]))
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local stored = redis.call('GET', KEYS[1])
local state = stored and cmsgpack.unpack(stored) or { buckets = {}, filled_at = now, paused_until = 0, nodes = {} }

local before, others = state.nodes[node], {}
for name, other in pairs(state.nodes) do
  if name ~= node and now - other.seen_at < NODE_TTL then others[name] = other end
end
if pause > 0 then state.paused_until = math.max(state.paused_until, now + pause) end
local unserved_since = (before and before.rank < NOBODY_WAITS) and before.unserved_since or now

local levels, holding = {}, {}
for index, limit in ipairs(limits) do
  local name, size, refill, settled, ceiling = unpack(limit)
  if refill > 0 then
    local refilled = (state.buckets[name] or size) + math.max(0, now - state.filled_at) * refill
    levels[index] = math.min(math.min(refilled, size) + settled, size, ceiling)
  else
    levels[index], holding[name] = size - settled, settled
    for _, other in pairs(others) do levels[index] = levels[index] - (other.holding[name] or 0) end
  end
end

-- What holds a want, and for how many seconds; -1 where time alone will not help.
local function obstacle(want_rank, needs)
  if now < state.paused_until then return 'pause', state.paused_until - now end
  local name, seconds = nil, 0
  for index, need in ipairs(needs) do
    if need > 0 and need - levels[index] > EPSILON then
      if limits[index][3] == 0 then return limits[index][1], -1 end
      local delay = (need - levels[index]) / limits[index][3]
      if delay > seconds then name, seconds = limits[index][1], delay end
    end
  end
  if name then return name, seconds end
  for _, other in pairs(others) do
    local has_turn = other.rank == want_rank and other.unserved_since + TURN < unserved_since
    if now - other.seen_at < WAITER_TTL and (other.rank < want_rank or has_turn) then return 'other_nodes', -1 end
  end
end

local granted, blocked_on, retry_in = 0, nil, nil
for _, want in ipairs(wants) do
  blocked_on, retry_in = obstacle(want[1], want[2])
  if blocked_on then
    rank = want[1]
    break
  end
  for index, taken in ipairs(want[3]) do
    local name = limits[index][1]
    levels[index] = levels[index] - taken
    if holding[name] then holding[name] = holding[name] + taken end
  end
  granted = granted + 1
end

local reply = { cmsgpack.pack({ granted, levels, blocked_on or '', retry_in or -1 }) }
for name, other in pairs(others) do
  reply[#reply + 1] = name
  reply[#reply + 1] = other.notice
end
state.buckets, state.filled_at, state.nodes = {}, now, others
for index, limit in ipairs(limits) do state.buckets[limit[1]] = levels[index] end
others[node] = {
  seen_at = now, holding = holding, rank = rank, notice = ARGV[2], unserved_since = granted > 0 and now or unserved_since,
}
redis.call('SET', KEYS[1], cmsgpack.pack(state), 'PX', GATE_TTL_MS)
return reply
