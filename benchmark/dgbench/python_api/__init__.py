"""What scripts and notebooks call. Like the command line, it is a thin caller of `workflow`."""
