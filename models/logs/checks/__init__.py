"""What would mislead a model, though it reads without error. Each warning names the flag that mends it."""
