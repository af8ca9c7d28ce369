"""Predicting each user's next event, among the items that the retriever draws."""
