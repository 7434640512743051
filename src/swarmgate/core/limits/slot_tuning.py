"""The fitted constants of the slot limit that is learned from latency and errors.

They were set on seeds below 1,000 of tool-worlds, and checked on vector-storm and benchmarks.tools.
"""

# Choosing the limit (core/limits/slot_finder.py).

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
