"""Learning from each user's events in order: the network, and the sources that count them."""
