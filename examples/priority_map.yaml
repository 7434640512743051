# Critical calls are never touched. The others give way as soon as a queue forms.
providers:
  openai:
    models:
      gpt-6.2-sol:
        limits: {concurrency: 2, stagger_ms: 50}
        steps:
          standard:
            - {when: {queue_length: 4}, max_tokens: {scale: 0.7}}  # more than 3 wait
          trivial:
            - {when: {queue_length: 2}, model: gpt-6-luna, effort: none}  # more than 1 waits
