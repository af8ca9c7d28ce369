"""What becomes of versions after training: `evaluate` compares them, and `retrain` continues one."""
