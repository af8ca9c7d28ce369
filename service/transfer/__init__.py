"""Moving histories and impressions between a log and a store."""
