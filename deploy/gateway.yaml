store: redis://valkey:6379/0
data_dir: /home/swarmgate/data
providers:
  openai:
    api_key: ${OPENAI_API_KEY}
keys:
  - {name: operator, key: "${SWARMGATE_KEY}", scopes: [admin]}
