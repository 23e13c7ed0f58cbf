"""Turns a DomainBed sweep into a stored plan and its results. See docs/domainbed.md."""
