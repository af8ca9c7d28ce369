"""What may be asked and what comes back, each declared once. For the client's sake, it needs no torch."""
