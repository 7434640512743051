# A pool of concurrent tokens. The fuller it is, the less a non-critical call may take from it.
# A lower cap can spoil an answer: docs/pool.md says when to prefer a lower effort.
providers:
  openai:
    models:
      gpt-6.2-sol:
        limits: {concurrent_tokens: 100000}
        steps:
          standard:
            - {when: {utilization: 0.6}, max_tokens: {scale: 0.6, min: 1000}}
            - {when: {utilization: 0.85}, max_tokens: {scale: 0.3, min: 500}}
          trivial:
            - {when: {utilization: 0.6}, max_tokens: {scale: 0.6, min: 1000}}
            - {when: {utilization: 0.7}, model: gpt-6-luna, effort: none, max_tokens: {scale: 0.6, min: 1000}}
            - {when: {utilization: 0.85}, model: gpt-6-luna, effort: none, max_tokens: {scale: 0.3, min: 500}}
