"""`jagrank serve --replicas`, on Ray Serve."""
