-- One gate's exchange. It is the twin of core/gate/shared_levels.py, and tests compare the two on random exchanges.
-- KEYS[1]: the gate. ARGV[1]: the request, as MessagePack. ARGV[2]: this node's state, which is passed on unread.
-- The names of the stored members are part of the store's format.
local NODE_TTL, WAITER_TTL, NODE_TURN = 6, 0.5, 0.25 -- in seconds
local EPSILON = 1e-6
local NOBODY_WAITS = 99 -- in place of a rank
local GATE_TTL_MS = 3600000

local node, limits, grant_requests, waiting_rank = unpack(cmsgpack.unpack(ARGV[1]))
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local stored = redis.call('GET', KEYS[1])
local state = stored and cmsgpack.unpack(stored) or { buckets = {}, filled_at = now, paused_until = 0, nodes = {} }

local before = state.nodes[node]
local others = {}
for name, other in pairs(state.nodes) do
  if name ~= node and now - other.seen_at < NODE_TTL then others[name] = other end
end
local unserved_since = (before and before.rank < NOBODY_WAITS) and before.unserved_since or now

local levels = {}
local held = {}
for index, limit in ipairs(limits) do
  local name, size, refill, settled, ceiling = unpack(limit)
  if refill > 0 then
    local refilled = math.min(size, (state.buckets[name] or size) + math.max(0, now - state.filled_at) * refill)
    -- A settlement leaves a bucket at most one bucket in debt. An earlier debt stays, up to a minute's refill.
    local deepest = -math.max(size, math.min(-refilled, 60 * refill))
    levels[index] = math.max(deepest, math.min(refilled + settled, size, ceiling))
  else
    held[name] = settled
    levels[index] = size - settled
    for _, other in pairs(others) do levels[index] = levels[index] - (other.holding[name] or 0) end
  end
end

-- What blocks a ticket, and for how many seconds. The seconds are -1 where time alone will not help.
local function obstacle(rank, levels_needed)
  -- Only nodes of the first release set this. A pause is now a bucket like any other.
  if now < state.paused_until then return 'pause', state.paused_until - now end
  local slowest_bucket = nil
  local longest_seconds = 0
  for index, needed in ipairs(levels_needed) do
    if needed - levels[index] > EPSILON then
      local name, _, refill = unpack(limits[index])
      if refill == 0 then return name, -1 end
      local seconds = (needed - levels[index]) / refill
      if seconds > longest_seconds then slowest_bucket, longest_seconds = name, seconds end
    end
  end
  if slowest_bucket then return slowest_bucket, longest_seconds end
  for _, other in pairs(others) do
    local has_turn = other.rank == rank and other.unserved_since + NODE_TURN < unserved_since
    if now - other.seen_at < WAITER_TTL and (other.rank < rank or has_turn) then return 'other_nodes', -1 end
  end
end

local granted = 0
local blocked_on, retry_in
for _, request in ipairs(grant_requests) do
  local rank, levels_needed, charges = unpack(request)
  blocked_on, retry_in = obstacle(rank, levels_needed)
  if blocked_on then
    waiting_rank = rank
    break
  end
  for index, charge in ipairs(charges) do
    local name = limits[index][1]
    levels[index] = levels[index] - charge
    if held[name] then held[name] = held[name] + charge end
  end
  granted = granted + 1
end

local reply = { cmsgpack.pack({ granted, levels, blocked_on or '', retry_in or -1 }) }
for name, other in pairs(others) do
  reply[#reply + 1] = name
  reply[#reply + 1] = other.notice
end

if granted > 0 then unserved_since = now end
others[node] = { seen_at = now, holding = held, rank = waiting_rank, notice = ARGV[2], unserved_since = unserved_since }
state.nodes = others
local buckets = {}
for index, limit in ipairs(limits) do
  local name, _, refill = unpack(limit)
  if refill > 0 then buckets[name] = levels[index] end
end
-- Nodes may differ in their config or their release. One that knows of no buckets leaves the others' alone.
if next(buckets) then
  state.buckets = buckets
  state.filled_at = now
end
redis.call('SET', KEYS[1], cmsgpack.pack(state), 'PX', GATE_TTL_MS)
return reply
