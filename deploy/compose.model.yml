# Serves the model folder at $MODEL, and has Locust replay the log at $LOG.
# Stored histories and swaps need JAGRANK_API_KEY.
services:
  server:
    command: serve
    environment: [JAGRANK_API_KEY, JAGRANK_CACHE_ROWS]
    volumes:
      - type: bind
        source: ${MODEL:?set MODEL to the path of a model folder}
        target: /model
        read_only: true

  locust:
    environment: [JAGRANK_API_KEY, LOCUST_LOG=/log.csv]
    volumes:
      - type: bind
        source: ${LOG:?set LOG to the path of a CSV log for Locust to replay}
        target: /log.csv
        read_only: true
