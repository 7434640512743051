from hypothesis import strategies as st

WORDS = """
usage usageMetadata choices delta message response candidates content parts text type error code details violations
quotaId quotaValue retryDelay prompt_tokens input_tokens output_tokens cached_tokens prompt_tokens_details
finish_reason status cache_read_input_tokens stop_reason role assistant user image document source signature
inlineData mimeType tool_calls id message_start message_delta reasoning output functionResponse
""".split()  # noqa: SIM905

# Any JSON, biased towards the words that the wire formats use.
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8)
    | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=15,
)
