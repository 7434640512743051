-- Brings a node's pots up to date, then makes its reservations, each all or none.
-- KEYS: the pots. ARGV[1], as MessagePack: the node, its report on each pot, and the reservations.
-- A node states totals, not changes, so a script that runs twice, or on an emptied store, does no harm.
-- Without ARGV, it only returns what has been spent of each pot.
local NODE_TTL = 6

if #ARGV == 0 then
  local totals = {}
  for index, key in ipairs(KEYS) do
    local stored = redis.call('GET', key)
    totals[index] = stored and cmsgpack.unpack(stored).spent or 0
  end
  return cmsgpack.pack(totals)
end

local node, reports, reservations = unpack(cmsgpack.unpack(ARGV[1]))
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local pots, used = {}, {}
for index, report in ipairs(reports) do
  local known, own_acknowledged, own_spent, holding, _, opening = unpack(report)
  local stored = redis.call('GET', KEYS[index])
  local pot = stored and cmsgpack.unpack(stored) or { spent = opening, spent_by = {}, held = {} }
  -- `known` includes what was acknowledged, even if a promoted replica has missed those writes.
  local own_counted = math.max(pot.spent_by[node] or 0, own_acknowledged)
  pot.spent = math.max(pot.spent, known) + math.max(0, own_spent - own_counted)
  pot.spent_by[node], pot.held[node] = math.max(own_spent, pot.spent_by[node] or 0), { holding, now }
  pots[index], used[index] = pot, pot.spent
  for name, held in pairs(pot.held) do
    if now - held[2] < NODE_TTL then used[index] = used[index] + held[1] else pot.held[name] = nil end
  end
end

-- For each reservation: 0 and the amounts held, or the number of the claim that did not fit and its pot's use.
local outcomes = {}
for number, claims in ipairs(reservations) do
  local outcome = { 0, {} }
  for place, claim in ipairs(claims) do
    local index, cap, least, most = unpack(claim)
    if used[index] + least > cap * (1 + 1e-9) then
      outcome = { place, { used[index] } }
      break
    end
    outcome[2][place] = math.min(most, cap - used[index])
  end
  if outcome[1] == 0 then
    for place, claim in ipairs(claims) do
      local held = pots[claim[1]].held[node]
      used[claim[1]], held[1] = used[claim[1]] + outcome[2][place], held[1] + outcome[2][place]
    end
  end
  outcomes[number] = outcome
end

local totals = {}
for index, pot in ipairs(pots) do
  totals[index] = pot.spent
  redis.call('SET', KEYS[index], cmsgpack.pack(pot), 'EX', math.ceil(math.max(0, reports[index][5] - now)) + 3600)
end
return cmsgpack.pack({ totals, outcomes })
