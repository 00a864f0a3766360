"""What every service stands on: settings, commands on Celery, locks, wake-ups, sealing, telemetry."""
