"""The label hierarchy: groups of classes, and domains that have only the groups as labels."""
