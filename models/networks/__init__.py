"""The architectures. Each is a `Network`, and `architectures` finds one by its name."""
