"""The user's own data: tables, image folders and arrays."""
