"""Every constant that was fitted to a workload, with what it means and the workload that set it.

A name such as `pr-day` is a scenario of `swarmgate bench`, and a name such as `benchmarks.quota` is a module that
runs over real sockets. After changing a value, run the workload that is named beside it.

Bounds on size and time, and facts about providers, are not fitted. They stand beside the code that they bound.

Other modules read these values as `tuning.NAME` each time, so that `benchmarks.heuristics` can switch one off.
"""

# Slipping ahead: a light call may pass heavy calls of its own priority (core/gate/slipping.py).
# Set on coding-agents, where a cached turn weighs a hundredth of a conversation's first call.

# A call is light if it weighs less than this share of the heaviest call that has waited lately.
LIGHT_CALL_SHARE = 0.5
# A call is heavy, and so adds to the allowance for passing, if it weighs at least this share of the heaviest.
HEAVY_CALL_SHARE = 0.1
# Each heavy call that joins other heavy calls lets this many times its own weight pass. Zero switches slipping off.
SLIP_ALLOWANCE_PER_WEIGHT = 2.0
# No more allowance is given once this many times the heaviest weight has passed a call whose turn has come.
# The last allowance can be given just below that, so the most that passes such a call is the sum of the two: eight.
SLIP_ALLOWANCE_MAX = 6.0

# Cache rescue: a call whose prompt cache is about to expire goes to the front of its priority
# (runtime/calls/model_choice.py). Set on coding-agents.

# A waiting call is moved when its cache has this long left. Zero switches the rescue off.
CACHE_RESCUE_SECONDS = 120.0

# Look-ahead: pressure counts the calls that open conversations have yet to make (core/pressure/meter.py).
# Set on pr-day. The signed run needs it strong, and the run of 8 requests needs it weak.

# How many of a conversation's future calls are counted.
LOOK_AHEAD_CALLS = 3
# Conversations may use quota this many times faster than it refills before their future calls count at all.
LOOK_AHEAD_TOLERANCE = 1.4
# Past that, each token of excess counts this many times, up to all of the future calls. Zero switches it off.
LOOK_AHEAD_GAIN = 40.0

# Holdback: what lower priorities must leave of a limit (core/limits/holdback.py).

# The largest share of a bucket that is held back. Set on pr-day without steps.
HOLDBACK_SHARE_MAX = 0.5
# Refill that everyone leaves unspent, because the provider's clock is not ours. Set on benchmarks.quota.
CLOCK_MARGIN_SECONDS = 0.1
# The share of a steady bucket that trivial calls leave, unless `reserve` is configured.
TRIVIAL_LEAVES_SHARE = 0.5
# In a window, lower priorities leave what higher ones have lately asked for in this share of its time. Set on worlds.
WINDOW_ROOM_TIME_SHARE = 0.25
# They leave at least this share of it, since its edges are not where we think. Set on worlds.
WINDOW_ROOM_SHARE = 0.03
# Calls are sent at most this share more slowly than a window allows, for the same reason. Set on worlds.
WINDOW_MARGIN = 0.02
# At most this share of the slots is kept free for recent demand. Set on worlds.
SLOTS_FOR_DEMAND_SHARE = 0.03
# Critical calls may go this far past slots that were learned from latency: the share, or at least the number.
CRITICAL_OVERSHOOT_SHARE = 0.25
CRITICAL_OVERSHOOT_SLOTS = 2
# A bucket is not steady once the headers have lately denied this share of its refill. Set on worlds and pr-day.
UNSTEADY_SHARE = 0.1

# Blame, and when 429s confirm each other (core/health/blame.py and core/limits/runs.py). Set on worlds.

# An agent or a path is held apart after this many refusals, each with somebody else's acceptance before it.
STRIKES_TO_HOLD_APART = 3
# After this many, its calls are told of their 429s and no longer wait.
STRIKES_TO_GIVE_UP = 10
# If this many retries in a row are refused while new calls get through, the findings hold only retries.
RETRIES_REFUSED_TO_BLAME_CALLS = 6
# The least lead of refusals over acceptances that pauses a gate.
REFUSALS_TO_CONFIRM_MIN = 3
# The lead is set so that stray 429s would reach it by chance about once in this time.
SECONDS_BETWEEN_FALSE_PAUSES = 1800.0
# Before anything is known, this share of calls is taken to draw a stray 429. The belief counts as this many calls.
STRAY_SHARE_AT_FIRST = 0.2
STRAY_SHARE_WEIGHT = 10.0

# Probes, the pace and the cap (core/limits/inference.py, pace.py and cap.py). Set on worlds.

# The gaps between the probes of a pause or an outage grow from the first of these to the second.
PROBE_GAP_SECONDS_MIN = 0.3
PROBE_GAP_SECONDS_MAX = 2.0
# In a pause, a gap is also at least as long as this many calls take at the pace.
PROBE_GAP_CALLS = 1.2
# After fewer calls than this, a first pause that ends at its first probe sets no pace. One that is brief sets
# a pace that is soon gone.
QUIET_CALLS_PER_MINUTE = 60
BRIEF_PAUSE_SECONDS = 5.0
# The provider may have been idle for this much of a pause.
PROBE_IDLE_SECONDS = 0.5
# A pause cuts the pace to this share, unless what was accepted shows that the rate is higher or far lower.
PACE_CUT = 0.8
# The pace is at least this share of the rate that was accepted since the last pause, or in the last minute.
PACE_MARGIN = 0.98
# A provider that saves up what we leave loses nothing by a lower one, and then has room for critical calls.
PACE_MARGIN_IF_SAVED_UP = 0.93
# That one is still at least this share of the best rate.
PACE_MARGIN_OF_BEST = 0.9
# A pause after fewer accepted calls than this shows that the pace was too high from the start.
SHORT_CYCLE_CALLS = 15
# The pace lets this much time's worth of calls go at once.
PACE_BURST_SECONDS = 0.25
# A pace doubles in about this time: the first at first, and up to the second as the same rate is found again.
PACE_DOUBLING_SECONDS_MIN = 6.0
PACE_DOUBLING_SECONDS_MAX = 60.0
# It is at least as long as this many calls take, since a pause needs several refusals.
PACE_DOUBLING_CALLS_MIN = 15.0
# After a long pause, that time is at least this many times the pause.
PACE_DOUBLING_PER_PAUSE = 4.0
# Two paces that differ by less than this share are the same rate. Any other multiplies that time by the second.
SAME_PACE_SHARE = 0.3
PACE_DOUBT = 0.5
# So does a pace that is refused before it has grown by this factor, and proves under this share of the last rate.
PACE_GROWTH_TO_BLAME = 1.15
LOST_GROUND_SHARE = 0.97
# Early on, a pace grows at this share of the speed that would double it in that time.
PACE_EARLY_GROWTH = 0.1
# A pace that has doubled this many times is dropped.
PACE_DOUBLINGS_MAX = 6.0
# After a pause, a provider that saves up is left this many calls' time to do so.
REST_AFTER_PAUSE_CALLS = 1.0
# A cap that holds is tried again after this time, or after this many calls if that is later.
CAP_TRIAL_SECONDS = 10.0
CAP_TRIAL_CALLS = 100.0
# One successful trial lifts a cap if fewer than this many calls end, on average, while a call is on its way.
CAP_LUCK_MAX = 0.3
# Other nodes' calls are counted as running until their end, or their refusal, has reached us.
PEERS_CALLS_MISCOUNTED = 0.5

# Standing aside, where holding calls back is of no use (core/limits/standing_aside.py). Set on worlds, and on
# providers that refuse from half to nine tenths of all calls at random.

# Holding back has not stopped the refusals if this share of the calls between two pauses was refused.
FUTILE_REFUSED_SHARE = 0.4
# A trial is due when the number of such cycles in a row, times their seconds, has reached this.
FUTILE_CYCLE_SECONDS = 24.0
ASIDE_TRIAL_SECONDS = 5.0
# If the trial brings this many times the answers, the gate stays aside for this long, and twice as long the next time.
ASIDE_GAIN_MIN = 1.5
ASIDE_SECONDS = 30.0
# Standing aside ends at once if less than this share of calls is accepted.
DROWNING_ACCEPTED_SHARE = 0.015

# The slot limit that is learned from latency (core/limits/slot_finder.py). This group and the next three were set on
# tool-worlds, and checked on vector-storm and benchmarks.tools.

# Where the search begins.
SLOTS_AT_START = 4
# At first the limit doubles, while the capacity is unlikely to be less than this share of the load.
DOUBLING_LOAD_SHARE = 0.9
# Before each doubling it waits for the answer to a call that found this share of the slots taken.
NEARLY_FULL_SHARE = 0.75
# Up to this limit it doubles each answer time. Above it, the load is given time to settle first.
HURRY_UP_TO_SLOTS = 32
# The capacity is taken to be this quantile of the guesses. It is above the median, since a short queue costs little.
CAPACITY_QUANTILE = 0.55
# The limit is this many times the capacity, and one more.
SLOTS_PER_CAPACITY = 1.5
# A capacity below this quantile is unlikely.
UNLIKELY_QUANTILE = 0.2
# If the limit would be this many times a capacity that is not unlikely, a trial settles the doubt.
TRIAL_ABOVE = 2.5
# A trial's limit is this share of the capacity.
TRIAL_SHARE = 0.75
# With at least this much noise, there is also a trial after this many rounds at about the same limit.
MISLEADING_NOISE = 0.5
STEADY_ROUNDS_MAX = 3
# Once it has stopped doubling, the limit moves in one round to at most the first share, and at least the second.
ROUND_RISE_MAX = 1.4
ROUND_FALL_MAX = 0.65
# After the limit moves by this factor, answers are left out for one answer time, since they met the old load.
SETTLE_AFTER_FACTOR = 1.16

# Measuring latency in rounds (core/limits/latency_meter.py).

# Latencies are raised to this power before they are averaged. At 1, one very slow call outweighs a whole round.
# Far below 1, a short queue looks long, because it multiplies the time of the fastest calls.
LATENCY_POWER = 0.75
# The fewest answers in a round, while the limit doubles and afterwards.
ROUND_ANSWERS_MIN_AT_START = 3
ROUND_ANSWERS_MIN = 12
# Noisy latencies are sampled until their mean is known to within this share, or until there are this many.
ROUND_ERROR = 0.2
ROUND_ANSWERS_MAX = 64
# A round lasts this many answer times. Fast calls come back first, so noise adds to that, up to the second figure.
ROUND_ANSWER_TIMES = 0.9
ROUND_ANSWER_TIMES_MAX = 2.9
# No round's mean is trusted to less than this share, because no real service follows the model exactly.
ROUND_ERROR_MIN = 0.07
# If the load changes by its own size within a round, the mean may be off by this share of the spread of single answers.
LOAD_CHANGE_ERROR = 0.4
# Noise, and each path's usual latency, are means over about this many answers.
LATENCY_MEMORY_ANSWERS = 200
# A queue makes all calls take alike, which hides their noise. So in one round noise falls to no less than this share.
NOISE_FALL_MAX = 0.95

# Weighing guesses at the capacity (core/limits/capacity_fit.py). A misfit of 1 makes a guess e times less likely.

# The misfit of supposing that the capacity has just changed, and that the unloaded latency has.
CAPACITY_CHANGE_MISFIT = 5.5
LATENCY_CHANGE_MISFIT = 8.0
# A guess that supposes a new unloaded latency keeps at most this much of its earlier misfit.
MISFIT_KEPT_MAX = 3.0
# Each round leaves this share of earlier misfits. So doubt returns, and brings a trial.
MISFIT_MEMORY = 0.97
# The unloaded latency may drift by this share in a round.
LATENCY_DRIFT = 0.02

# The ceiling that errors set (core/limits/error_ceiling.py).

# Errors are put down to load once their share exceeds the stray share times the factor, plus the margin...
STRAY_ERROR_FACTOR = 1.5
STRAY_ERROR_MARGIN = 0.03
# ...by this many errors.
EXCESS_ERRORS_TO_CUT = 4
# Before any call has ended, the stray share is as if one of this many had failed.
STRAY_PRIOR_CALLS = 10
# It is a mean over about this many calls.
STRAY_MEMORY_CALLS = 100
# A limit is cleared by twice as many calls as it has slots, and by no fewer than this.
CLEARING_CALLS_MIN = 12
# Errors after a rise cut the limit to this share, or to the last one that was cleared if that is more.
ERROR_CUT = 0.8
# The ceiling then rises by the first share, or after a trial by the second. Each further rise is twice the last.
CEILING_RISE_AFTER_CUT = 0.01
CEILING_RISE_AFTER_TRIAL = 0.25
# A caller that leaves a tool after this many times its usual latency has timed out, which is such a sign.
OUTWAITED_AFTER = 5.0

# The scale of pressure (core/pressure/).

# The expected wait at which pressure reads 1.0. Set on pr-day, vector-storm and warm-mesh, in that order.
MODEL_SATURATED_WAIT_SECONDS = 20.0
TOOL_SATURATED_WAIT_SECONDS = 2.0
AGENT_SATURATED_WAIT_SECONDS = 30.0
# What full slots read by themselves. It is below `yield`, since busy is not congested. Set on vector-storm.
BUSY_SLOTS_PRESSURE = 0.4
# Pressure from a queue, latency or errors falls over this time. Set on vector-storm.
STRAIN_FALL_SECONDS = 2.0
# Pressure from a quota falls over this share of the time that its bucket takes to fill. Set on pr-day.
QUOTA_FALL_SHARE = 0.25
# Latency of this many times the normal reads 1.0. Set on vector-storm.
SLOWDOWN_MAX = 8.0

# A self-hosted server's own gauges (core/limits/server_watch.py and server_view.py). Both were chosen, and not fitted.

# Its queue reads 1.0 at this many calls, or at as many as it runs if that is more.
SERVER_SATURATED_WAITING = 5
# Calls from outside the gateway take at most this share of a gate's slots.
OUTSIDE_SLOTS_SHARE_MAX = 0.5

# Whether a conversation moves to a later step (core/steps/planner.py). Set on pr-day.

# How fast a provider is taken to read a prompt that is not in its cache.
PREFILL_TOKENS_PER_SECOND = 10_000
# A step's model is passed by if the call would wait this much longer there.
SAME_WAIT_SECONDS = 0.1
# A move must save at least this much waiting, beyond what the lost cache costs.
MOVE_SECONDS_MIN = 1.0
# The part of an answer that is not thinking, as a share of the thinking at high effort.
ANSWER_SHARE = 0.25

# The choice of a deployment (runtime/pool.py, runtime/calls/deployment_choice.py). Set on deployments.

# A deployment's calls are remembered for about this long, as a sign of conversations that will come back to it.
RECENT_CALLS_SECONDS = 30.0
# The share of its room that a deployment loses at full pressure. Some is left, so that saturated ones still compare.
ROOM_LOST_TO_PRESSURE = 0.8
# A move to a deployment where other calls wait counts its cold start this many times, unless it is critical.
CROWDED_COLD_START_WEIGHT = 20.0

# When a deployment that is silent or slow to fail is passed by (core/health/silence.py). These are chosen, not fitted.

# This many calls in a row have each waited this many times as long as a call usually takes, and at least so long.
SILENT_CALLS = 3
SILENT_AFTER = 3.0
SILENT_SECONDS_MIN = 5.0
# A call that has another deployment probes a slowly failing one only after this many times as long as a failure takes.
PROBE_GAP_PER_COST = 20.0
# The longest gap between probes that may hang or fail slowly.
COSTLY_PROBE_SECONDS_MAX = 60.0
# A critical call probes a deployment or an agent only if no other call has for this many of the usual gaps.
CRITICAL_PROBE_PATIENCE = 5

# When an agent is failing (core/health/track_record.py). Set on meshes, with seeds from 1,000.

# A failure counts as one if no more than this share of its caller's tasks fail, and as less the more of them do.
USUAL_FAILURE_RATE = 0.05
# That share covers about this many tasks. Until a caller has sent a few, it is close to that of all callers.
TASKS_IN_FAILURE_RATE = 50
TASKS_TO_KNOW_A_RATE = 3
# An agent is passed by once its failures in a row count this much.
DOUBT_TO_PASS_BY = 1.75
# It is then sent a task after this long, and after gaps that grow by this factor, up to the last figure.
AGENT_PROBE_SECONDS_MIN = 3.0
AGENT_PROBE_GROWTH = 6.0
AGENT_PROBE_SECONDS_MAX = 600.0
# The first gap is this long instead while harmless requests draw a 502, or the like.
SHUT_OUT_PROBE_SECONDS = 120.0

# When an agent that does some tasks fails too many others (core/health/failure_rates.py). These are chosen, not fitted.

# It has had this many more failures than its peers would have had, and more than this many standard deviations.
UNRELIABLE_FAILURES_MIN = 2.5
UNRELIABLE_DEVIATIONS = 3.0
RELIABILITY_HALF_LIFE_SECONDS = 120.0
# It then gets a task only if the wait for a peer is as long as this many tasks take, and at least this long.
UNRELIABLE_TASKS = 10.0
UNRELIABLE_SECONDS_MIN = 10.0

# A task whose caller has left keeps its slot for this many times as long as such tasks take, and at least this long.
ORPHAN_TASKS = 10.0
ORPHAN_SECONDS_MIN = 60.0

# When an agent is slow, and when a lesser fit stands in (mesh/routing/agent_choice.py).
# Set on meshes, with seeds from 1,000.

# An agent's usual time is that of this many of its latest tasks.
TASKS_IN_USUAL_TIME = 5
# It is slow if that is this many times as long as its peers' is, and longer by at least this many seconds.
# Fewer tasks are enough if they are slower still.
SLOW_AFTER = 2.5
SLOW_SECONDS_MIN = 1.0
# An agent that is slow, or slow to fail, is probed after this many times as long as the probe may lose.
AGENT_PROBE_GAP_PER_COST = 10.0
# The same for a task that has waited for this share of a task's usual time, which shows that the others are full.
AGENT_PROBE_GAP_PER_COST_WHEN_FULL = 1.0
FULL_AFTER_SHARE = 0.1
# An agent that fits but is no twin stands in for a busy one if the wait would be as long as this many tasks take,
# and at least this many seconds. These are chosen, not fitted.
LESSER_FIT_TASKS = 2.0
LESSER_FIT_SECONDS_MIN = 2.0
# A full context counts as this much load, where full slots count as 1. No scenario tests this.
FULL_CONTEXT_LOAD = 0.5

# Waiting for an agent that has the context warm (mesh/routing/agent_choice.py). Set on warm-mesh.

# An agent counts as warm if it has this share of what the warmest one has.
AS_WARM_SHARE = 0.7
# A cold start counts this many times, since it also holds a slot for longer and pushes out other context.
COLD_START_WEIGHT = 3.0
# A cold start is taken to cost at least this share of a cold task's time (mesh/routing/warmth.py).
COLD_START_SHARE_MIN = 0.2
# A document that has gone to another agent since is half as warm here after this many more tasks.
TASKS_TO_HALF_WARMTH = 4

# Matching an intent to agents (mesh/matching/index.py and mesh/routing/router.py).
# Set on routing, with ToolE and CLINC150.

# The share of a match that comes from shared words. The rest comes from meaning.
WORDS_WEIGHT = 0.22
# At this BM25 score, words count for half of that share.
WORDS_HALF_SCORE = 12.0
# An intent that is less similar than this fits no skill.
FIT_SIMILARITY_MIN = 0.15
# It must also reach this share of the similarity among the skill's own examples.
FIT_SIMILARITY_SHARE = 0.62
# With fewer examples than this, that second bar is lowered in proportion.
EXAMPLES_FOR_FULL_TRUST = 10
# These four were set on every other agent of ToolE, CLINC150 and tests/mesh/trades.txt (mesh/matching/similarity.py).
# This share of two skills' likeness is that of their descriptions alone. The rest is that of all their texts.
DESCRIPTION_LIKENESS_SHARE = 1 / 3
# A skill may stand in for the best match if they are this alike, and the intent passes its own bar.
STAND_IN_LIKENESS = 0.39
# It is a twin if all their texts are this similar.
TWIN_LIKENESS = 0.7
# So is one with the same description and this likeness. Less shows a description that says nothing, as "An agent" does.
SAME_WORDING_LIKENESS = 0.55
# The next three were set on the odd lines of tests/mesh/actions.txt and trades.txt (mesh/matching/contrast.py).
# Two descriptions are rewordings if the similarity of one's own words to the other, less this share of the part that
# their actions have in the difference between them, reaches the second figure.
ACTION_WEIGHT = 0.5
SAME_WORK_MIN = 0.14
# A rewording does not take a task that is this much nearer to the best skill's description.
REWORDING_LEAN_MAX = 0.3
# Two names that are this similar are of one kind, as two languages are. This is chosen, not fitted.
RIVAL_NAME_LIKENESS = 0.45
# A task asks for the best skill's particular if it is this much nearer to that than to a variant's. Also chosen.
VARIANT_LEAN_MAX = 0.05
# Another model's vectors keep this much in common, and then pass these bars as the default's do. Set on three models.
UNRELATED_SIMILARITY = 0.02
# An agent whose match is this close to the best can do the task too.
AS_GOOD_MARGIN = 0.03
# Among those, `/api/route` adds this much for a warm context, and this much for being idle. No scenario tests these.
RANKING_WARMTH_WEIGHT = 0.2
RANKING_IDLENESS_WEIGHT = 0.3

# Who steps first (core/steps/order.py, core/quality/learning.py). Set on quality, with seeds from 100.

# A call is ranked among this many recent ones, and the share that is stepped is a mean over as many.
ORDER_CALLS = 200
# A call that is spared holds out until the queue is this many times as long as the step's `when` says.
ORDER_STRETCH = 3
# The share that may step is this much more than has lately stepped, so that it can grow.
ORDER_SHARE_MARGIN = 0.02
# It is wider by this much for each call that was spared, and in whose place no other has stepped.
ORDER_SHARE_FOR_EACH_OWED = 0.001
# An agent's own loss counts for half, beside that of all agents, once the variance of its error is this small.
LOSS_VARIANCE_BETWEEN_AGENTS = 0.07**2

# The priority classifier (semantic/classifier.py). Checked on the model-labelled prompts in tests/semantic/prompts.tsv.

# How strongly the regression is pulled towards no opinion.
CLASSIFIER_RIDGE = 1.0
# One of the user's own examples counts for this many of ours.
OWN_EXAMPLE_WEIGHT = 5.0
# A prompt that is this similar to one of the user's own examples gets that example's priority.
OWN_EXAMPLE_LIKENESS = 0.75
# A prompt is critical if that score leads both others by this much.
CRITICAL_LEAD = 0.05
# It is trivial if that score leads standard by this much, and the critical score is below this.
TRIVIAL_LEAD = 0.12
TRIVIAL_CRITICAL_SCORE_MAX = 0.3
