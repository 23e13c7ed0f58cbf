"""The answer to "will my model hold at a new site?", for data whose domains sample sites."""
