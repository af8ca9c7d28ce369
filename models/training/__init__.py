"""What training is the same in for every task: the run, the network, the sources and the head."""
