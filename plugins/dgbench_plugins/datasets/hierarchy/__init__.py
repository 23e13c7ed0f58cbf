"""Label-hierarchy tasks, in which some domains have only coarse labels."""
