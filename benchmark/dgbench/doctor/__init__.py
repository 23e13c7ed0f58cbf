"""`dgbench doctor`: whether this machine trains correctly, and which settings suit it."""
