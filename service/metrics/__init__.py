"""What Prometheus scrapes: `Metrics` collects it."""
