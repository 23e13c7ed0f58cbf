"""Public tables and text whose domains are natural ones: hospitals, people, times and sites."""
