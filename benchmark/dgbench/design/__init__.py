"""What a sweep would detect and cost, from a pilot's stored runs. See docs/design.md."""
