cron:
  - description: End the attempts, commands and hosts whose deadline has passed.
    url: /_ah/cron/timeouts
    schedule: every 1 minutes

  - description: Enqueue what was committed but has not reached its queue.
    url: /_ah/cron/outbox
    schedule: every 1 minutes

  - description: Note queue waits and device use, for the dashboard's chart.
    url: /_ah/cron/samples
    schedule: every 1 minutes

  - description: Delete what is past its retention.
    url: /_ah/cron/retention
    schedule: every 1 minutes
